"""The log of everything that has left a site. It is only ever appended to."""

import hashlib
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from fedcxr.aggregates import Aggregate
from fedcxr.records import Record, walk

AUDIT_FILE = "audit.jsonl"


def log_release(folder: Path, released: Record, run: str, after_round: int) -> None:
    parts = list(walk(released))
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "run": run,
        "after_round": after_round,
        "kind": type(released).__name__,
        "patients": {path: part.patients for path, part in parts if isinstance(part, Aggregate)},
        "shapes": {path: part.shape for path, part in parts if isinstance(part, np.ndarray)},
        "sha256": hashlib.sha256(released.to_bytes()).hexdigest(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / AUDIT_FILE).exists():
        (folder / AUDIT_FILE).touch(mode=0o600)
    with (folder / AUDIT_FILE).open("a+b") as log:
        log.seek(max(log.tell() - 1, 0))
        torn = log.read(1) not in (b"", b"\n")  # by a full disk, before anything was sent
        log.write(b"\n" * torn + json.dumps(entry).encode() + b"\n")
        log.flush()
        os.fsync(log.fileno())


def read_log(folder: Path) -> Iterator[dict[str, Any] | None]:
    """Each entry, or None for a line that cannot be read."""
    if not (folder / AUDIT_FILE).exists():
        return
    with (folder / AUDIT_FILE).open("rb") as log:
        for line in log:
            try:
                yield json.loads(line)
            except ValueError:
                yield None
