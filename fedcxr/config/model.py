"""The network."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from fedcxr.config.base import Settings, beside_config

COMPACT = "compact"


class Architecture(Settings):
    """All that is needed to build the network, at a site or from a stored model."""

    # No colon or slash: timm would take those for a hub address or a folder.
    encoder: str = Field(default="mobilenetv3_small_100", pattern=r"^[A-Za-z0-9_.-]+$")
    image_size: int = Field(default=224, ge=32, le=2048)
    pooling: Literal["zones", "average"] = "zones"
    pooled_stages: int = Field(default=3, ge=1)
    segmentation: bool = False
    separable: bool = False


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
