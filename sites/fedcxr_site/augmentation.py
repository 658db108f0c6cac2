"""Random changes of pose and exposure, on whole batches on the training device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def uniform(random: np.random.Generator, low: float, high: float, like: Tensor) -> Tensor:
    """One draw a film, shaped to broadcast over `like`. NumPy draws alike on every device."""
    draws = random.uniform(low, high, (len(like), 1, 1, 1))
    return torch.tensor(draws, dtype=like.dtype, device=like.device)


def change_pose(
    images: Tensor, strength: float, random: np.random.Generator, padding: str = "zeros"
) -> Tensor:
    """Mirror, turn, zoom, stretch and shift (films, channels, size, size)."""
    films = len(images)
    angle = random.uniform(-0.15, 0.15, films) * strength
    zoom = np.exp(random.uniform(-0.3, 0.1, films) * strength)
    stretch = np.exp(random.uniform(-0.12, 0.12, films) * strength)
    mirror = random.choice([-1, 1], films)
    right, down = random.uniform([-0.1, -0.15], [0.1, 0.1], (films, 2)).T * strength
    matrices = np.array(
        [
            [zoom * stretch * np.cos(angle) * mirror, -zoom * np.sin(angle), right],
            [zoom * np.sin(angle) * mirror, zoom / stretch * np.cos(angle), down],
        ]
    )
    affine = torch.tensor(matrices.transpose(2, 0, 1), dtype=images.dtype, device=images.device)
    grid = _sampling_grid(affine, images.shape[2], images.shape[3])
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def _sampling_grid(affine: Tensor, height: int, width: int) -> Tensor:
    """What `affine_grid` gives, by one addition a pixel rather than a product of thin matrices."""
    y, x = ((torch.arange(n, device=affine.device) * 2 + 1) / n - 1 for n in (height, width))
    across, down, shift = affine[..., None, None].unbind(2)
    return (across * x + (down * y[:, None] + shift)).permute(0, 2, 3, 1)


def change_exposure(images: Tensor, strength: float, random: np.random.Generator) -> Tensor:
    gamma = (uniform(random, -0.6, 0.6, images) * strength).exp()
    gain = 1 + uniform(random, -0.2, 0.15, images) * strength
    fog = uniform(random, -0.08, 0.08, images) * strength
    return (images.clamp(1e-4, 1).log() * gamma).exp() * gain + fog  # `**` is far slower.


def augment(images: Tensor, strength: float, random: np.random.Generator) -> Tensor:
    """Channels after the first are masks, which change only in pose. A scan changes as one."""
    if strength and images.dim() == 5:
        slices = change_pose(images[:, 0], strength, random, "border")  # Air is not black.
        return change_exposure(slices, strength, random)[:, None]
    if strength:
        images = change_pose(images, strength, random)
        images[:, :1] = change_exposure(images[:, :1], strength, random)
    return images
