"""The whole model: encoder, optional decoder, pooling, standardisation and a linear classifier.

For CT, each slice is encoded and pooled as a film is, and an aggregator joins the slices.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedcxr.config.model import Architecture
from fedcxr.errors import ConfigError
from fedcxr.models import finder
from fedcxr.models.aggregators import make_aggregator
from fedcxr.models.chunks import embed_slices
from fedcxr.models.decoder import STAGES, Decoder
from fedcxr.models.encoder import Encoder
from fedcxr.models.separable import make_separable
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
    mask_logits: Tensor | None = None  # (films, 1, size, size)
    attention: Tensor | None = None  # (films, 1, height, width) in [0, 1]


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
        if architecture.separable:
            make_separable(self.encoder)
        self.eval()
        maps = self._probe()
        self.decoder = None
        if architecture.segmentation:
            self.decoder = Decoder([stage.shape[1] for stage in maps[-STAGES:]])
        features = self._pool(maps, None).shape[1] * (2 if self.decoder else 1)
        self.finder = None
        if architecture.finder:
            channels = [stage.shape[1] for stage in maps[-finder.STAGES :]]
            self.finder = finder.Finder(copy.deepcopy(self.encoder), channels).eval()
            features += 1
        for part in (self.encoder, *([self.finder.encoder] if self.finder else [])):
            part.fold(architecture.image_size)
        volume = architecture.volume
        self.aggregator = make_aggregator(volume, features).eval() if volume else None
        self.head = nn.Linear(features, classes)
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(features))
        self.register_buffer("logit_offset", torch.zeros(classes))

    def forward(self, images: Tensor) -> Outputs:
        """`images` is (films, 1, size, size) or (scans, 1, depth, size, size), in [0, 1]."""
        if self.aggregator is not None:
            return self._forward_scans(images)
        maps = self.encoder(images)
        mask_logits, attention = self.decoder(maps[-STAGES:]) if self.decoder else (None, None)
        verdict = self.finder.verdict(images) if self.finder else None
        # Standardisation magnifies rounding, so from here on nothing is in half precision.
        with torch.autocast(images.device.type, enabled=False):
            pooled = self._pool(maps, None)
            if mask_logits is not None:
                pooled = torch.cat([pooled, self._pool(maps, attention)], dim=1)
                mask_logits = functional.interpolate(
                    mask_logits, images.shape[-2:], mode="bilinear"
                )
            if verdict is not None:
                pooled = torch.cat([pooled, verdict], dim=1)
            return Outputs(pooled, *self._classify(pooled), mask_logits, attention)

    def _forward_scans(self, scans: Tensor) -> Outputs:
        volume = self.architecture.volume
        assert volume is not None and self.aggregator is not None
        slices = embed_slices(self._embed, self.encoder, scans, volume.chunk)
        with torch.autocast(scans.device.type, enabled=False):
            pooled = self.aggregator(slices)
            return Outputs(pooled, *self._classify(pooled, volume.dropout))

    def _embed(self, slices: Tensor) -> Tensor:
        maps = self.encoder(slices)
        with torch.autocast(slices.device.type, enabled=False):
            return self._pool(maps, None)

    def _classify(self, pooled: Tensor, dropout: float = 0) -> tuple[Tensor, Tensor]:
        """The standardised features, and the logits."""
        features = (pooled - self.feature_mean) / self.feature_scale
        kept = functional.dropout(features, dropout, self.training) if dropout else features
        return features, self.head(kept) + self.logit_offset

    def tensors(self) -> Tensors:
        return {
            name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
            for name, tensor in self.state_dict().items()
        }

    def load(self, tensors: Tensors) -> None:
        """Strict: every name and shape must match."""
        self.load_state_dict({name: torch.tensor(array) for name, array in tensors.items()})

    def _pool(self, maps: list[Tensor], attention: Tensor | None) -> Tensor:
        """The weighted mean of each stage in each zone, and under `attention` if there is any."""
        pooled = []
        for stage in maps[-self.architecture.pooled_stages :]:
            weights = self._zones(stage).expand(len(stage), -1, -1, -1)
            if attention is not None:
                weights = weights * (
                    functional.adaptive_avg_pool2d(attention, (stage.shape[2], stage.shape[3]))
                    + 1e-3
                )
            weights = weights / weights.sum((2, 3), keepdim=True)
            pooled.append(torch.einsum("nchw,nzhw->nzc", stage.float(), weights).flatten(1))
        return torch.cat(pooled, dim=1)

    def _zones(self, stage: Tensor) -> Tensor:
        """(zones, height, width)"""
        height, width = stage.shape[-2:]
        if self.architecture.pooling == "average" or height == 1:
            return torch.ones(1, height, width, device=stage.device)
        rows = torch.linspace(-1, 1, height, device=stage.device)[:, None]
        columns = torch.linspace(-1, 1, width, device=stage.device) / _ZONE_WIDTH
        distances = torch.stack([((rows - row) / _ZONE_HEIGHT) ** 2 for row in _ZONE_ROWS])
        return torch.exp(-(distances + columns**2) / 2)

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
