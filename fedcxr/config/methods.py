"""How the model is fitted."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from fedcxr.config.base import Settings

MISSING = "missing"
"""The group of films with no value in a column."""


class Training(Settings):
    """What a site does in a round."""

    local_steps: int = Field(default=6, ge=1)
    batch_size: int = Field(default=16, ge=2)
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=5e-5, gt=0)
    head_learning_rate: float = Field(default=5e-5, gt=0)
    weight_decay: float = Field(default=1e-4, ge=0)
    schedule: Literal["cosine", "constant", "plateau"] = "cosine"
    loss: Literal["cross-entropy", "focal"] = "cross-entropy"
    focal_gamma: float = Field(default=2.0, ge=0)
    class_weights: Literal["balanced", "none"] = "balanced"
    batch_norm: Literal["frozen", "shared", "per-site"] = "frozen"
    # The share of the encoder's tensors that is trained, counted from its output.
    unfrozen: float = Field(default=0.75, ge=0, le=1)
    augmentation: float = Field(default=0.5, ge=0, le=2)
    segmentation_weight: float = Field(default=1.0, ge=0)
    decoder_learning_rate: float = Field(default=5e-3, gt=0)
    finder_learning_rate: float = Field(default=3e-4, gt=0)
    fine_tune: bool = True  # If not, rounds train the finder alone.


class Aggregation(Settings):
    """How the sites' updates become one."""

    method: Literal["fedavg", "fedprox", "fedadam", "scaffold"] = "fedavg"
    proximal_weight: float = Field(default=0.0, ge=0)
    server_learning_rate: float = Field(default=1.0, gt=0)
    compression: bool = True  # Round what travels to about three bits a number.


class Selection(Settings):
    """Which round's model is kept, and when to stop."""

    method: Literal["auroc", "loss", "average", "last"] = "auroc"
    patience: int = Field(default=5, ge=1)


class Opacities(Settings):
    """Train on `healthy` films with opacities painted in, as if they were `diseased`."""

    healthy: str = ""
    diseased: str = ""
    share: float = Field(default=0.5, ge=0, le=1)  # of the diseased films in a batch


class SelfTraining(Settings):
    """Sites without labels train on the model's surest guesses."""

    confident: float = Field(default=0.7, gt=0, le=1)  # the share of films that get a guess
    first_round: int = Field(default=3, ge=1)


class Alignment(Settings):
    """Making the sites' features alike."""

    method: Literal["none", "mmd", "adversarial"] = "none"
    # MMD's weight in the loss, or the invariance step's share of the learning rate.
    weight: float = Field(default=0.3, ge=0)
    bandwidths: tuple[PositiveFloat, ...] = Field(default=(0.5, 1.0, 2.0), min_length=1)

    @property
    def is_on(self) -> bool:
        return self.method != "none" and self.weight > 0

    def uses(self, method: str) -> bool:
        return self.is_on and self.method == method


class Dro(Settings):
    """Giving more weight to the groups of patients on which the model does worst."""

    groups: tuple[str, ...] = Field(default=("site",), min_length=1)
    alpha: float = Field(default=0.5, ge=0)
    step_size: float = Field(default=0.01, gt=0)
    age_bands: tuple[PositiveInt, ...] = Field(default=(18, 40, 65), min_length=1)

    @field_validator("groups")
    @classmethod
    def _fold_case(cls, groups: tuple[str, ...]) -> tuple[str, ...]:
        folded = (group.casefold() for group in groups)
        return tuple(dict.fromkeys("class" if group == "label" else group for group in folded))

    @field_validator("age_bands")
    @classmethod
    def _in_order(cls, edges: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(edges)))
