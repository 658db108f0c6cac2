"""FairCXRnet's small reading: a dense network of depthwise-separable convolutions."""

import torch
from torch import Tensor, nn

_STEM = 16
# (dense layers, channels each adds, channels after the transition) at strides 4 to 32
_STAGES = ((2, 8, 24), (3, 16, 48), (4, 24, 96), (4, 32, 160))


def _normalised(*convolutions: nn.Conv2d) -> nn.Sequential:
    # Group norm has no running statistics for sites to disagree about.
    return nn.Sequential(*convolutions, nn.GroupNorm(4, convolutions[-1].out_channels), nn.ReLU())


def separable_block(inputs: int, outputs: int) -> nn.Sequential:
    return _normalised(
        nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False),
        nn.Conv2d(inputs, outputs, 1, bias=False),
    )


class _DenseStage(nn.Module):
    def __init__(self, inputs: int, layers: int, growth: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            separable_block(inputs + index * growth, growth) for index in range(layers)
        )
        self.transition = _normalised(nn.Conv2d(inputs + layers * growth, outputs, 1, bias=False))

    def forward(self, maps: Tensor) -> Tensor:
        maps = nn.functional.avg_pool2d(maps, 2)
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], dim=1)
        narrowed: Tensor = self.transition(maps)
        return narrowed


class CompactEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.channels = [outputs for _, _, outputs in _STAGES]
        self.stem = _normalised(nn.Conv2d(1, _STEM, 3, stride=2, padding=1, bias=False))
        self.stages = nn.ModuleList(
            _DenseStage(inputs, *stage)
            for inputs, stage in zip([_STEM, *self.channels], _STAGES, strict=False)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
