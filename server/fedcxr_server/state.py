"""All that the server remembers of a run. The values are their own checkpoints."""

from pydantic import Field

from fedcxr.aggregates import FeatureSummary, MeanEmbedding, Scores
from fedcxr.bundle import Stored
from fedcxr.methods.aggregation import ServerMoments
from fedcxr.methods.calibration import Calibration
from fedcxr.methods.dro import GroupWeights
from fedcxr.methods.rounding import moved_by, round_tensor
from fedcxr.methods.standardisation import Reference
from fedcxr.protocol import Briefing, Finished, Joined
from fedcxr.records import Record, Tensors


class Start(Stored):
    """The network before any data touched it. Written once."""

    weights: Tensors
    shared: tuple[str, ...]  # the tensors that rounds change
    parameters: tuple[str, ...]  # those of them that are not statistics
    rounded: tuple[str, ...] = ()  # those of the parameters that travel rounded

    def for_sending(self, weights: Tensors) -> tuple[Tensors, Tensors]:
        """The tensors that travel as they are, and how far the others are from here, rounded.

        The server keeps `weights` themselves, so what one round's rounding leaves out is not lost.
        """
        names = [name for name in self.rounded if name in weights]
        moves = {name: round_tensor(weights[name] - self.weights[name]) for name in names}
        return {name: array for name, array in weights.items() if name not in moves}, moves

    def as_received(self, weights: Tensors) -> Tensors:
        """The whole network of a site that is sent `weights`."""
        exact, moves = self.for_sending(weights)
        return self.weights | exact | moved_by(self.weights, moves)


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
