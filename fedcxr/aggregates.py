"""Every kind of value about patients that may leave a site."""

from typing import Annotated, ClassVar

from pydantic import Field

from fedcxr.records import Array, Record, Tensors

Share = Annotated[float, Field(ge=0, le=1)]


class Aggregate(Record):
    """Describes `patients` patients together. The site's gate withholds it if they are too few."""

    patients: int = Field(ge=0)


class Count(Aggregate):
    films: int = Field(ge=1)


class FeatureMean(Count):
    mean: Array  # (features,)


class Spread(Count):
    """A covariance, as its diagonal and a few directions."""

    variance: Array  # (features,)
    directions: Array  # (rank, features); directions.T @ directions approximates the covariance


class FeatureSummary(Spread):
    """A Gaussian per class, with one covariance about the class means.

    A site without labels has the single class UNLABELLED.
    """

    classes: dict[int, FeatureMean] = Field(min_length=1)
    nuisance: Spread | None = None  # how features move when films are posed and exposed anew


UNLABELLED = -1


class Scores(Count):
    """None means that a score could not be estimated, or rests on too few patients."""

    loss: float
    accuracy: Share
    auroc: Share | None


class LossSum(Count):
    total: float

    @property
    def mean(self) -> float:
        return self.total / self.films


class MeanEmbedding(Count):
    SIZE: ClassVar[int] = 2048
    mean: Array  # (SIZE,) random Fourier features


class Dice(Count):
    mean: Share


class Update(Aggregate):
    change: Tensors  # the site's weights after the round, less those it was sent
    control: Tensors = Field(default_factory=dict)  # for SCAFFOLD


class Estimate(Record):
    """A figure with its 95% interval. It leaves a site only inside an aggregate."""

    value: float
    low: float
    high: float


class Detection(Record):
    """How well some films, the cases, are told from the rest.

    Its counts are of the cases, and are held to `policy.min_patients_per_scored_class`.
    """

    films: int = Field(ge=1)
    patients: int = Field(ge=1)
    auroc: Estimate | None
    sensitivity: Estimate
    specificity: Estimate | None
    precision: Estimate | None
    f1: Estimate
    specificity_at_90: Estimate | None  # at whichever threshold gives 90% sensitivity
    specificity_at_95: Estimate | None


class Performance(Count):
    """Everything that is said of one set of test films."""

    auroc: Estimate | None
    accuracy: Estimate
    macro_f1: Estimate | None
    brier: Estimate
    ece: Estimate
    ece_debiased: Estimate
    classes: dict[int, Detection]  # each against the rest, by the likeliest class
    screening: Detection | None  # any finding against none, by the site's threshold


class Bin(Count):
    """Films that were given similar probabilities of one class."""

    cases: int = Field(ge=0)
    probability: Share  # their mean
    observed: Estimate  # the share that are cases


class Baseline(Record):
    """The model that the site would have had alone, on the same test films."""

    auroc: Estimate | None
    accuracy: Estimate
    auroc_gain: Estimate | None  # the federation's less this one's
    accuracy_gain: Estimate


class Evidence(Count):
    """What a site's test films say of the final model."""

    overall: Performance
    groups: dict[str, dict[str, Performance]]  # column -> value -> figures
    curves: dict[int, list[Bin]]  # by class, from the lowest probabilities up
    baseline: Baseline | None = None
    border_auroc: Estimate | None = None  # of a classifier that sees only the image's border


class TemperatureLosses(Count):
    """The summed log loss of validation films when their logits are multiplied by each slope."""

    SLOPES: ClassVar[tuple[float, ...]] = (0.25, 0.5, 1.0, 2.0, 4.0)
    totals: list[float] = Field(min_length=5, max_length=5)


class Operating(Aggregate):
    """The two numbers that a site's calibration comes to, each to two significant figures."""

    temperature: float = Field(gt=0)
    threshold: Share | None
