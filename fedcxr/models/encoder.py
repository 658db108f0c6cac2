"""Any timm model, or the compact one, as a list of feature maps from fine to coarse."""

import difflib
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from fedcxr.config.model import COMPACT, Architecture
from fedcxr.errors import ConfigError
from fedcxr.models.compact import CompactEncoder
from fedcxr.models.folding import fold_batch_norms
from fedcxr.models.libraries import import_torch


class Encoder(nn.Module):
    """Takes (films, 1, size, size) in [0, 1]. Its input scaling is stored with its weights."""

    pixel_mean: Tensor
    pixel_scale: Tensor

    def __init__(self, architecture: Architecture, **loading: Any) -> None:
        """`loading` goes to `timm.create_model`; without it nothing is read or downloaded."""
        super().__init__()
        mean, scale = 0.5, 0.25
        if architecture.encoder == COMPACT:
            self.body: nn.Module = CompactEncoder()
        else:
            self.body, trained_with = _timm_body(architecture, loading)
            mean, scale = fmean(trained_with["mean"]), fmean(trained_with["std"])
        self.register_buffer("pixel_mean", torch.tensor(mean))
        self.register_buffer("pixel_scale", torch.tensor(scale))
        self._channels_last = getattr(self.body, "output_fmt", None) == "NHWC"

    def fold(self, size: int) -> None:
        """Quicker, with the same outputs. Its layers must not be replaced afterwards."""
        fold_batch_norms(self.body, torch.zeros(1, 1, size, size))

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.pixel_mean) / self.pixel_scale
        maps = self.body(images.contiguous(memory_format=torch.channels_last))
        if isinstance(maps, Tensor):
            return [maps[:, :, None, None]]
        return [stage.permute(0, 3, 1, 2) if self._channels_last else stage for stage in maps]


def _timm_body(
    architecture: Architecture, loading: dict[str, Any]
) -> tuple[nn.Module, dict[str, Any]]:
    import_torch(with_timm=True)  # Not sooner: the compact encoder does without it.
    import timm

    name = architecture.encoder
    try:
        known = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        known = None
    if known is None:
        names = [COMPACT, *timm.list_models(include_tags="." in name)]
        nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)[0]
        raise ConfigError(f"`model.encoder`: timm has no {name!r}; did you mean {nearest!r}?")
    options = {"in_chans": 1, **loading}
    if known.fixed_input_size:
        options["img_size"] = architecture.image_size
    try:
        body = timm.create_model(name, features_only=True, **options)
    except (RuntimeError, AttributeError) as error:
        if not any(word in str(error) for word in ("features_only", "feature_info")):
            raise
        # A few models offer no feature maps, only their pooled output.
        body = timm.create_model(name, num_classes=0, **options)
    return body, known.to_dict()
