"""All that the server remembers of a run. The values are their own checkpoints."""

from pydantic import Field

from fedcxr.aggregates import FeatureSummary, MeanEmbedding, Scores
from fedcxr.bundle import Stored
from fedcxr.methods.aggregation import ServerMoments
from fedcxr.methods.calibration import Calibration
from fedcxr.methods.dro import GroupWeights
from fedcxr.methods.standardisation import Reference
from fedcxr.protocol import Briefing, Finished, Joined
from fedcxr.records import Record, Tensors


class Start(Stored):
    """The network before any data touched it. Written once."""

    weights: Tensors
    shared: tuple[str, ...]  # the tensors that rounds change
    parameters: tuple[str, ...]  # those of them that are not statistics


class Candidate(Record):
    round: int
    weights: Tensors
    validation: dict[str, Scores] = Field(default_factory=dict)


class RoundLog(Record):
    """A line of rounds.jsonl. Round 0 is the model before any training step."""

    round: int
    contributors: tuple[str, ...] = ()
    absent: dict[str, str] = Field(default_factory=dict)  # site -> why it is not one of them
    learning_rate: float | None = None
    training_loss: dict[str, float] = Field(default_factory=dict)
    alignment_loss: dict[str, float] = Field(default_factory=dict)
    group_weights: dict[str, float] = Field(default_factory=dict)
    site_seconds: dict[str, float] = Field(default_factory=dict)
    # Sites score a round's model when they receive it, so this is filled in a round later.
    validation: dict[str, Scores] = Field(default_factory=dict)


class Ending(Stored):
    """Fixed once the model is chosen, so that a site can finish long after the others."""

    reference: Reference | None
    calibration: Calibration | None = None
    finished: dict[str, Finished] = Field(default_factory=dict)


class ServerState(Stored):
    run: str
    joined: dict[str, Joined] = Field(default_factory=dict)
    briefing: Briefing | None = None
    weights: Tensors = Field(default_factory=dict)  # those that differ from the start's
    log: tuple[RoundLog, ...] = ()  # empty until the warm start is done
    accepted: dict[str, int] = Field(default_factory=dict)  # each site's last round used
    moments: ServerMoments = ServerMoments()
    control: Tensors = Field(default_factory=dict)
    groups: GroupWeights | None = None
    embeddings: dict[str, dict[int, MeanEmbedding]] = Field(default_factory=dict)
    summaries: dict[str, FeatureSummary] = Field(default_factory=dict)
    best: Candidate | None = None
    average: Tensors = Field(default_factory=dict)
    stale_rounds: int = 0  # rounds in all that did not improve on validation
    training_is_over: bool = False

    @property
    def round(self) -> int:
        """How many rounds are complete."""
        return len(self.log) - 1
