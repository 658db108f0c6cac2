"""From (scans, slices, features) to (scans, features).

Each starts out as the plain mean over slices, so the warm start sees the pretrained encoder's
features and nothing random. None is told a slice's position, so their order makes no difference.
"""

from math import gcd

from torch import Tensor, nn

from fedcxr.config.model import Volume

_LAYERS, _HEADS = 2, 4


class MeanPooling(nn.Module):
    def forward(self, slices: Tensor) -> Tensor:
        return slices.mean(1)


class AttentionPooling(nn.Module):
    """A learnt weight for each slice (Ilse et al. 2018)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        last = nn.Linear(128, 1, bias=False)
        nn.init.zeros_(last.weight)
        self.score = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128), nn.Tanh(), last)

    def forward(self, slices: Tensor) -> Tensor:
        weights: Tensor = self.score(slices).softmax(1)
        return (weights * slices).sum(1)


class SliceTransformer(nn.Module):
    """Self-attention across slices, then their mean."""

    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.layers = nn.Sequential(*(_identity_layer(width) for _ in range(_LAYERS)))

    def forward(self, slices: Tensor) -> Tensor:
        change: Tensor = self.layers(slices) - slices
        return (slices + self.gain * change).mean(1)


def _identity_layer(width: int) -> nn.Module:
    """Normalised before each branch, so that a branch with no output leaves its input alone."""
    layer = nn.TransformerEncoderLayer(
        width, gcd(width, _HEADS), 4 * width, dropout=0, batch_first=True, norm_first=True
    )
    for output in (layer.self_attn.out_proj, layer.linear2):
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
    return layer


def make_aggregator(volume: Volume, width: int) -> nn.Module:
    pooling: nn.Module = MeanPooling()
    if volume.aggregator == "transformer":
        pooling = SliceTransformer(width, volume.transformer_gain)
    elif volume.aggregator == "attention":
        pooling = AttentionPooling(width)
    return nn.Sequential(pooling, nn.LayerNorm(width) if volume.layer_norm else nn.Identity())
