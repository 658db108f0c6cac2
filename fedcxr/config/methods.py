"""How the model is fitted."""

from typing import Literal

from pydantic import Field

from fedcxr.config.base import Settings


class Training(Settings):
    """What a site does in a round."""

    local_steps: int = Field(default=6, ge=1)
    batch_size: int = Field(default=16, ge=2)
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(default=5e-5, gt=0)
    weight_decay: float = Field(default=1e-4, ge=0)
    schedule: Literal["cosine", "constant", "plateau"] = "cosine"
    loss: Literal["cross-entropy", "focal"] = "cross-entropy"
    focal_gamma: float = Field(default=2.0, ge=0)
    class_weights: Literal["balanced", "none"] = "balanced"
    batch_norm: Literal["frozen", "shared", "per-site"] = "frozen"
    # The share of the encoder's tensors that is trained, counted from its output.
    unfrozen: float = Field(default=0.75, ge=0, le=1)
    augmentation: float = Field(default=0.5, ge=0, le=2)


class Aggregation(Settings):
    """How the sites' updates become one."""

    method: Literal["fedavg", "fedprox", "fedadam", "scaffold"] = "fedavg"
    proximal_weight: float = Field(default=0.0, ge=0)
    server_learning_rate: float = Field(default=1.0, gt=0)


class Selection(Settings):
    """Which round's model is kept, and when to stop."""

    method: Literal["auroc", "loss", "average", "last"] = "auroc"
    patience: int = Field(default=5, ge=1)
