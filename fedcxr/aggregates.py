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
