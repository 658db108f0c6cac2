"""Every message between the server and a site. The server asks; a site only answers."""

from typing import Generic, Literal, TypeVar

from pydantic import Field

from fedcxr.aggregates import (
    Count,
    Dice,
    Evidence,
    FeatureSummary,
    LossSum,
    MeanEmbedding,
    Operating,
    Scores,
    TemperatureLosses,
    Update,
)
from fedcxr.config.data import LabelUse
from fedcxr.config.run import Recipe
from fedcxr.methods.calibration import Calibration
from fedcxr.methods.dro import GroupWeights
from fedcxr.methods.standardisation import Reference
from fedcxr.records import Array, Record, Tensors


class Reply(Record):
    pass


Answer = TypeVar("Answer", bound=Reply)


class Request(Record, Generic[Answer]):
    run: str = Field(pattern=r"^[0-9a-f]{32}$")


class Joined(Reply):
    fingerprint: str
    splits: dict[Literal["train", "validation", "test"], Count]
    classes: dict[int, Count]  # training films
    groups: dict[str, Count]  # training films, if the run uses DRO
    masks: Count | None  # those that it will train on
    left_out: dict[str, int]


class Join(Request[Joined]):
    """Load your data and build this network. Repeated whenever either side restarts."""

    site: str
    recipe: Recipe
    labels: LabelUse
    weights: Tensors


class Briefing(Record):
    """What a site must know of the whole federation."""

    class_mix: Array  # (classes,) shares of the labelled training films
    prevalence: dict[str, Array]  # the class mix of each site without labels
    reference: Reference | None = None  # what sites standardise to


class Step(Request[Answer], Generic[Answer]):
    """A request about the model as it stood after round `after_round`."""

    site: str
    after_round: int
    weights: Tensors  # replace those sent in Join
    # Rounded, and added to those sent in Join. A site rounds its update of these tensors too.
    moves: Tensors = Field(default_factory=dict)
    briefing: Briefing
    accepted_round: int  # the last round in which the server used this site's update


class Described(Reply):
    summary: FeatureSummary | None
    validation: Scores | None = None
    temperatures: TemperatureLosses | None = None


class Describe(Step[Described]):
    """Summarise the features of your training films, how validation films score, or both."""

    features: bool = True
    validation: bool = False


class Trained(Reply):
    validation: Scores | None
    update: Update | None = None
    losses: dict[str, LossSum] = Field(default_factory=dict)  # by group; "" without DRO
    embeddings: dict[int, MeanEmbedding] = Field(default_factory=dict)  # by class, for MMD
    summary: FeatureSummary | None = None  # for adversarial alignment
    alignment: LossSum | None = None
    seconds: float = 0.0


class Train(Step[Trained]):
    """Score these weights on validation, then train them for round `after_round + 1`."""

    best_round: int  # whose per-site tensors must be kept
    learning_rate_scale: float = Field(ge=0, le=1)  # at 0, only score
    control: Tensors = Field(default_factory=dict)
    groups: GroupWeights | None = None
    # What each site last released for alignment.
    embeddings: dict[str, dict[int, MeanEmbedding]] = Field(default_factory=dict)
    summaries: dict[str, FeatureSummary] = Field(default_factory=dict)


class Finished(Reply):
    test: Scores | None
    dice: Dice | None
    evidence: Evidence | None = None
    operating: Operating | None = None


class Finish(Step[Finished]):
    """This is the model. Fit your profile and score it once on your test films."""

    reference: Reference | None  # under these weights; None without site standardisation
    calibration: Calibration | None = None


FailureKind = Literal["not-joined", "data", "policy", "state", "version", "crash"]


class Failure(Reply):
    """Only the kind of failure crosses: its text could name a patient's file."""

    kind: FailureKind


REPLIES: dict[type[Record], type[Reply]] = {
    Join: Joined,
    Describe: Described,
    Train: Trained,
    Finish: Finished,
}
