"""A second network, which marks where in the lungs there is an opacity.

It learns from opacities painted into healthy films, so nothing else that sets a hospital's sick
patients apart can reach it. Its verdict on a film is one more feature for the classifier.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedcxr.models.encoder import Encoder

STAGES = 2
_FIRST_LOG_ODDS = -3.0  # Few places hold an opacity.
_CHEST_ROWS, _CHEST_COLUMNS = (0.13, 0.76), (0.18, 0.82)


class Finder(nn.Module):
    def __init__(self, encoder: Encoder, channels: list[int]) -> None:
        """`channels` are those of the encoder's last stages."""
        super().__init__()
        self.encoder = encoder
        self.markers = nn.ModuleList(nn.Conv2d(count, 1, 1) for count in channels)
        for parameter in self.markers.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        """(films, 1, height, width): the log odds of an opacity at each place."""
        encoder = self.encoder
        stages = encoder(_evenly_exposed(images) * encoder.pixel_scale + encoder.pixel_mean)
        stages = stages[-len(self.markers) :]
        marks = [
            functional.interpolate(marker(stage).float(), stages[0].shape[-2:], mode="bilinear")
            for marker, stage in zip(self.markers, stages, strict=True)
        ]
        return torch.stack(marks).sum(0) + _FIRST_LOG_ODDS

    def verdict(self, images: Tensor) -> Tensor:
        """(films, 1): the log of the mean odds, so one clear opacity is enough. Untrained, 0."""
        places = self(images).flatten(1) - _FIRST_LOG_ODDS
        verdict: Tensor = places.logsumexp(1, keepdim=True) - math.log(places.shape[1])
        return verdict


def _evenly_exposed(images: Tensor) -> Tensor:
    """Mean 0 and spread 1 over the middle of each film."""
    size = images.shape[-1]
    rows, columns = (
        slice(round(low * size), round(high * size)) for low, high in (_CHEST_ROWS, _CHEST_COLUMNS)
    )
    chest = images[..., rows, columns]
    mean = chest.mean((2, 3), keepdim=True)
    return (images - mean) / ((chest - mean).square().mean((2, 3), keepdim=True) + 1e-4).sqrt()
