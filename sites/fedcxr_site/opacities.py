"""Painting opacities into healthy lungs.

A painted film differs from a healthy one only inside the lungs, so it teaches the model to look
there, rather than at whatever else marks a site's sick patients.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedcxr_site.augmentation import uniform

# In cells across the film.
_GRID, _TEXTURE_GRID = 28, 112
_MOTTLE_GRAINS, _STREAK_GRAINS, _OUTLINE_GRAIN = (24, 50, 90), (22, 50), 12
_PATCH_CHANCES = (1.0, 0.5, 0.3)
_RADII = (0.06, 0.45)  # where the film spans -1 to 1


def paint_opacities(images: Tensor, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """(films, 1, size, size) films with up to three patches each, and a map of where they lie."""
    size, patches = images.shape[-2:], _patches(images, random)
    density = _enlarged(patches, (_TEXTURE_GRID,) * 2) * _texture(images, random)
    density = (density * uniform(random, 0.2, 0.7, images)).clamp(0, 0.95)
    painted = images + _enlarged(density, size) * (0.92 - images).clamp(min=0)
    return painted, _enlarged(patches, size)


def _patches(images: Tensor, random: np.random.Generator) -> Tensor:
    """On a coarse grid, and more often in the upper lungs."""
    lungs = _rough_lungs(images)
    axis = torch.linspace(-1, 1, _GRID, device=images.device)
    down, across = axis[:, None], axis[None]
    nearness = -((down + 0.35) ** 2) / 0.4 - (across.abs() - 0.38) ** 2 / 0.06
    cumulative = ((lungs > 0.35) * nearness.exp() + 1e-8).flatten(1).cumsum(1)

    patches = torch.zeros_like(lungs)
    for chance in _PATCH_CHANCES:
        marks = uniform(random, 0, 1, images).view(-1, 1) * cumulative[:, -1:]
        cell = torch.searchsorted(cumulative, marks).clamp(max=_GRID**2 - 1).view(-1, 1, 1, 1)
        distance = (down - axis[cell // _GRID]) ** 2 / uniform(random, 0.6, 2, images)
        distance = distance + (across - axis[cell % _GRID]) ** 2
        radius = uniform(random, math.log(_RADII[0]), math.log(_RADII[1]), images).exp()
        patches += torch.exp(-distance / (1.2 * radius**2)) * (
            uniform(random, 0, 1, images) < chance
        )
    ragged = patches * (1 + 0.35 * _noise(images, _OUTLINE_GRAIN, _GRID, random))
    return ragged.clamp(0, 1) * (3 * lungs).clamp(max=1)


def _rough_lungs(images: Tensor) -> Tensor:
    """From 0 to 1 on a coarse grid: how much darker a place is than the body on both its sides."""
    coarse = functional.adaptive_avg_pool2d(images, _GRID)
    coarse = functional.avg_pool2d(coarse, 3, 1, 1, count_include_pad=False)
    walls = torch.minimum(coarse.cummax(3)[0], coarse.flip(3).cummax(3)[0].flip(3))
    return (walls - coarse) / (walls - coarse).amax((2, 3), keepdim=True).clamp(min=1e-3)


def _texture(images: Tensor, random: np.random.Generator) -> Tensor:
    """For each film, its own blend of haze, nodules and streaks."""

    def noise(grain: int) -> Tensor:
        return _noise(images, grain, _TEXTURE_GRID, random)

    amounts = torch.stack([uniform(random, 0.05, 1.05, images) for _ in _MOTTLE_GRAINS])
    mottle = (amounts * torch.stack([noise(grain) for grain in _MOTTLE_GRAINS])).sum(0)
    mottle /= amounts.square().sum(0).sqrt()
    contours = noise(_STREAK_GRAINS[0]) + 0.4 * noise(_STREAK_GRAINS[1])
    haze = 0.9 + 0.2 * mottle
    nodules = 1.3 * (mottle - 0.2).clamp(0, 1.6)
    streaks = 0.25 + 1.3 * torch.exp(-(contours**2) / 0.12)
    blend = torch.stack([most * uniform(random, 0.01, 1, images) ** 2 for most in (1.7, 1, 1)])
    return (blend * torch.stack([haze, nodules, streaks])).sum(0) / blend.sum(0)


def _noise(images: Tensor, grain: int, size: int, random: np.random.Generator) -> Tensor:
    """Smooth, with a spread of about 1."""
    draws = random.standard_normal((len(images), 1, grain, grain), np.float32)
    return _enlarged(1.5 * torch.from_numpy(draws).to(images.device), (size, size))


def _enlarged(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    enlarged: Tensor = functional.interpolate(maps, size, mode="bilinear")
    return enlarged
