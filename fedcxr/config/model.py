"""The network."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from fedcxr.config.base import Settings, beside_config

COMPACT = "compact"


class Volume(Settings):
    """How a CT scan is read, and how its slices' features become the scan's."""

    depth: int = Field(default=64, ge=2, le=1024)
    # In Hounsfield units: the usual lung window, in which slices are also exported as pictures.
    window_level: float = -600.0
    window_width: float = Field(default=1500.0, ge=1)
    aggregator: Literal["transformer", "mean", "attention"] = "transformer"
    # Scales what the SliceTransformer adds to a slice's features. The warm start's classifier
    # magnifies them, so that at 1 the optimiser's first steps can undo it.
    transformer_gain: float = Field(default=0.05, gt=0, le=1)
    # The paper's head has both before its linear layer.
    layer_norm: bool = False
    dropout: float = Field(default=0.0, ge=0, lt=1)
    chunk: int = Field(default=16, ge=4)  # slices in the encoder at once


class Architecture(Settings):
    """All that is needed to build the network, at a site or from a stored model."""

    # No colon or slash: timm would take those for a hub address or a folder.
    encoder: str = Field(default="mobilenetv3_small_100", pattern=r"^[A-Za-z0-9_.-]+$")
    image_size: int = Field(default=224, ge=32, le=2048)
    pooling: Literal["zones", "average"] = "zones"
    pooled_stages: int = Field(default=3, ge=1)
    segmentation: bool = False
    separable: bool = False
    finder: bool = False  # a second network, trained to mark painted opacities
    volume: Volume | None = None  # for CT, and only then

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one film or scan, without its single channel."""
        square = (self.image_size, self.image_size)
        return (self.volume.depth, *square) if self.volume else square


class Model(Architecture):
    weights: Literal["pretrained", "none"] | Path = "pretrained"

    @field_validator("weights", mode="before")
    @classmethod
    def _word_or_file(cls, weights: Any, info: ValidationInfo) -> Any:
        if weights is None:
            return "none"
        if str(weights).casefold() in ("pretrained", "none"):
            return str(weights).casefold()
        return beside_config(Path(str(weights)), info)
