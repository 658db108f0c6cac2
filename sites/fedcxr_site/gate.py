"""The one way out of a site: its policy first, then the audit log."""

from pathlib import Path
from typing import Any, TypeVar

from fedcxr.aggregates import Aggregate, Detection, FeatureMean, MeanEmbedding, Spread
from fedcxr.config.policy import Policy
from fedcxr.errors import FedcxrError
from fedcxr.protocol import Reply
from fedcxr.records import Record, walk
from fedcxr_site.audit import log_release
from fedcxr_site.releases import Releases

_FEATURE_STATISTICS = (FeatureMean, MeanEmbedding, Spread)

SomeReply = TypeVar("SomeReply", bound=Reply)


class PolicyError(FedcxrError):
    """The site cannot do what was asked within its policy."""


class Gate:
    def __init__(self, policy: Policy, folder: Path, releases: Releases | None = None) -> None:
        self.policy, self._folder, self._releases = policy, folder, releases

    def release(self, reply: SomeReply, run: str, after_round: int) -> SomeReply:
        """`reply` less each aggregate that the policy forbids. Nothing leaves unlogged."""
        released: SomeReply = self._screen(reply)
        if self._releases and any(isinstance(p, _FEATURE_STATISTICS) for _, p in walk(released)):
            self._releases.record()
        log_release(self._folder, released, run, after_round)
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
            if isinstance(part, Detection) and (
                part.patients < self.policy.min_patients_per_scored_class
            ):
                return False
            if isinstance(part, _FEATURE_STATISTICS) and not self.policy.feature_statistics:
                return False
            if isinstance(part, Spread) and (
                len(part.directions) > self.policy.directions_allowed(part.patients)
            ):
                return False
        return True
