"""All that a site remembers of a run. The value is its own checkpoint."""

from typing import Self

from pydantic import Field

from fedcxr.bundle import Stored
from fedcxr.protocol import Trained
from fedcxr.records import Record, Tensors


class Learnt(Record):
    """What one round hands to the next."""

    tensors: Tensors = Field(default_factory=dict)  # per-site BatchNorm
    control: Tensors = Field(default_factory=dict)
    optimisers: list[Tensors] = Field(default_factory=list)
    finder_optimiser: Tensors = Field(default_factory=dict)
    loss_scale: float = 256.0  # for mixed precision
    steps_at_scale: int = 0  # since it last changed
    group_scores: dict[str, float] = Field(default_factory=dict)  # of groups too small to report


class Pending(Record):
    """A round that was answered, and that the server may or may not have used."""

    round: int
    request_digest: str
    reply: Trained
    learnt: Learnt


class SiteState(Stored):
    run: str
    fingerprint: str
    standardisation: Tensors = Field(default_factory=dict)
    accepted_round: int = 0
    learnt: Learnt = Learnt()
    pending: Pending | None = None
    # Per-site tensors as they stood after each round that may yet be chosen.
    candidates: dict[int, Tensors] = Field(default_factory=dict)

    def commit(self, accepted_round: int) -> Self:
        if self.pending is None or self.pending.round != accepted_round:
            return self
        return self.replace(accepted_round=accepted_round, learnt=self.pending.learnt, pending=None)

    def tensors_after(self, finished_round: int) -> Tensors:
        return self.standardisation | self.candidates.get(finished_round, self.learnt.tensors)
