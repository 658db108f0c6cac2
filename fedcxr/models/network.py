"""The whole model: encoder, pooling, standardisation and a linear classifier."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedcxr.config.model import Architecture
from fedcxr.errors import ConfigError
from fedcxr.models.encoder import Encoder
from fedcxr.records import Tensors

# Soft windows on the upper and lower lungs of a frontal film, which spans -1 to 1 each way.
_ZONE_ROWS, _ZONE_HEIGHT, _ZONE_WIDTH = (-0.55, 0.2), 0.33, 0.55

CLASSIFIER = ("feature_mean", "feature_scale", "head", "logit_offset")
"""The parts of a network that come after pooling."""


@dataclass(frozen=True)
class Outputs:
    pooled: Tensor  # (films, features) as the encoder gives them
    features: Tensor  # standardised
    logits: Tensor


class Network(nn.Module):
    """A site's profile replaces `feature_mean`, `feature_scale` and `logit_offset`."""

    feature_mean: Tensor
    feature_scale: Tensor
    logit_offset: Tensor

    def __init__(
        self, architecture: Architecture, classes: int, encoder: Encoder | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder = encoder or Encoder(architecture)
        self.eval()
        features = self._pool(self._probe()).shape[1]
        self.head = nn.Linear(features, classes)
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(features))
        self.register_buffer("logit_offset", torch.zeros(classes))

    def forward(self, images: Tensor) -> Outputs:
        """`images` is (films, 1, size, size) in [0, 1]."""
        maps = self.encoder(images)
        # Standardisation magnifies rounding, so from here on nothing is in half precision.
        with torch.autocast(images.device.type, enabled=False):
            pooled = self._pool(maps)
            features = (pooled - self.feature_mean) / self.feature_scale
            return Outputs(pooled, features, self.head(features) + self.logit_offset)

    def tensors(self) -> Tensors:
        return {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
            for name, tensor in self.state_dict().items()
        }

    def load(self, tensors: Tensors) -> None:
        """Strict: every name and shape must match."""
        self.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})

    def _pool(self, maps: list[Tensor]) -> Tensor:
        stages = [stage.float() for stage in maps[-self.architecture.pooled_stages :]]
        pooled = [torch.einsum("nchw,zhw->nzc", stage, self._windows(stage)) for stage in stages]
        return torch.cat([zones.flatten(1) for zones in pooled], dim=1)

    def _windows(self, stage: Tensor) -> Tensor:
        """(zones, height, width) pooling weights, each summing to 1."""
        height, width = stage.shape[-2:]
        if self.architecture.pooling == "average" or height == 1:
            return stage.new_full((1, height, width), 1 / (height * width))
        rows = torch.linspace(-1, 1, height, device=stage.device)[:, None]
        columns = torch.linspace(-1, 1, width, device=stage.device) / _ZONE_WIDTH
        distances = torch.stack([((rows - row) / _ZONE_HEIGHT) ** 2 for row in _ZONE_ROWS])
        windows = torch.exp(-(distances + columns**2) / 2)
        return windows / windows.sum((1, 2), keepdim=True)

    @torch.no_grad()
    def _probe(self) -> list[Tensor]:
        size = self.architecture.image_size
        try:
            maps: list[Tensor] = self.encoder(torch.zeros(1, 1, size, size))
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(
                f"{self.architecture.encoder} cannot take {size} px films ({error}). "
                "Set `model.image_size` to a size that it was made for."
            ) from None
        return maps
