"""Painting opacities into healthy lungs.

A painted film differs from a healthy one only inside the lungs, so it teaches the model to look
there, rather than at whatever else marks a site's sick patients.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedcxr_site.augmentation import uniform

_GRID = 28
_GRAINS = (20, 45, 80)  # cells across the film, for coarse to fine mottling


def paint_opacities(images: Tensor, random: np.random.Generator) -> Tensor:
    """One or two mottled patches on each (films, 1, size, size) film, mostly in the upper lungs."""
    size = images.shape[-2:]
    lungs = _rough_lungs(images)
    axis = torch.linspace(-1, 1, _GRID, device=images.device)
    down, across = axis[:, None], axis[None]
    likely = (lungs > 0.4) * torch.exp(
        -((down + 0.45) ** 2) / 0.25 - (across.abs() - 0.35) ** 2 / 0.05
    )
    cumulative = (likely + 1e-8).flatten(1).cumsum(1)

    patches = torch.zeros_like(lungs)
    for chance in (1.0, 0.4):
        marks = uniform(random, 0, 1, images).view(-1, 1) * cumulative[:, -1:]
        cell = torch.searchsorted(cumulative, marks).clamp(max=_GRID**2 - 1).view(-1, 1, 1, 1)
        distance = (down - axis[cell // _GRID]) ** 2 / uniform(random, 0.7, 2, images)
        distance = distance + (across - axis[cell % _GRID]) ** 2
        patch = torch.exp(-distance / (1.2 * uniform(random, 0.08, 0.28, images) ** 2))
        patches += patch * (uniform(random, 0, 1, images) < chance)
    patches = patches.clamp(max=1) * (3 * lungs).clamp(max=1)

    density = functional.interpolate(patches, size, mode="bilinear")
    density *= uniform(random, 0.25, 0.7, images) * (0.7 + 0.7 * _mottle(images, random)).clamp(
        0, 1.6
    )
    return images + density.clamp(max=0.95) * (0.9 - images).clamp(min=0)


def _rough_lungs(images: Tensor) -> Tensor:
    """From 0 to 1 on a coarse grid: how much darker a place is than the body on both its sides."""
    coarse = functional.adaptive_avg_pool2d(images, _GRID)
    coarse = functional.avg_pool2d(coarse, 3, 1, 1, count_include_pad=False)
    walls = torch.minimum(coarse.cummax(3)[0], coarse.flip(3).cummax(3)[0].flip(3))
    return (walls - coarse) / (walls - coarse).amax((2, 3), keepdim=True).clamp(min=1e-3)


def _mottle(images: Tensor, random: np.random.Generator) -> Tensor:
    amounts = torch.stack([uniform(random, 0.1, 1.1, images) for _ in _GRAINS])
    amounts /= amounts.square().sum(0).sqrt()
    mottle = torch.zeros_like(images)
    for amount, grain in zip(amounts, _GRAINS, strict=True):
        noise = images.new_tensor(random.standard_normal((len(images), 1, grain, grain)))
        mottle += amount * functional.interpolate(noise, images.shape[-2:], mode="bilinear")
    return mottle
