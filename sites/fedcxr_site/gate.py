"""The one way out of a site: its policy first, then the audit log."""

import hashlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fedcxr.aggregates import Aggregate, Spread
from fedcxr.config.policy import Policy
from fedcxr.errors import FedcxrError
from fedcxr.protocol import Reply
from fedcxr.records import Record, walk

AUDIT_FILE = "audit.jsonl"

SomeReply = TypeVar("SomeReply", bound=Reply)


class PolicyError(FedcxrError):
    """The site cannot do what was asked within its policy."""


class Gate:
    def __init__(self, policy: Policy, folder: Path) -> None:
        self.policy = policy
        self._log = folder / AUDIT_FILE

    def release(self, reply: SomeReply, run: str, after_round: int) -> SomeReply:
        """`reply` less each aggregate that the policy forbids. Nothing leaves unlogged."""
        released: SomeReply = self._screen(reply)
        parts = list(walk(released))
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "run": run,
            "after_round": after_round,
            "kind": type(released).__name__,
            "patients": {
                path: part.patients for path, part in parts if isinstance(part, Aggregate)
            },
            "shapes": {path: part.shape for path, part in parts if isinstance(part, np.ndarray)},
            "sha256": hashlib.sha256(released.to_bytes()).hexdigest(),
        }
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a", encoding="utf-8") as log:
            print(json.dumps(entry), file=log, flush=True)
            os.fsync(log.fileno())
        return released

    def _screen(self, value: Any) -> Any:
        if isinstance(value, Aggregate):
            return value if self._allows(value) else None
        if isinstance(value, Record):
            return value.replace(**{name: self._screen(field) for name, field in value})
        if isinstance(value, dict):
            screened = {key: self._screen(entry) for key, entry in value.items()}
            return {key: entry for key, entry in screened.items() if entry is not None}
        return value

    def _allows(self, aggregate: Aggregate) -> bool:
        """An aggregate goes whole or not at all: a part could be had by subtraction."""
        for _, part in walk(aggregate):
            if isinstance(part, Aggregate) and part.patients < self.policy.min_patients:
                return False
            if isinstance(part, Spread) and (
                len(part.directions) > self.policy.directions_allowed(part.patients)
            ):
                return False
        return True
