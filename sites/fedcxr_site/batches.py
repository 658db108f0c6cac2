"""Which films a round trains on, and how they reach the device."""

from collections.abc import Iterator

import numpy as np
import torch

from fedcxr.config.methods import Training
from fedcxr.methods.terms import Batch
from fedcxr.records import Array
from fedcxr_site.augmentation import change_exposure, change_pose
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.runner import Runner


def draw(
    importance: Array, steps: int, batch_size: int, random: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """For each step, indices and loss weights whose expectation follows `importance`.

    Systematic sampling: with equal importance no film is drawn twice before all were drawn once.
    """
    shares = importance / importance.sum()
    if batch_size >= len(shares):
        yield from [(np.arange(len(shares)), shares)] * steps
        return
    order = random.permutation(len(shares))
    marks = (np.arange(steps * batch_size) + random.random()) / (steps * batch_size)
    drawn = order[np.searchsorted(shares[order].cumsum(), marks).clip(max=len(shares) - 1)]
    for indices in random.permutation(drawn).reshape(steps, batch_size):
        yield indices, np.full(batch_size, 1 / batch_size)


def make_batches(
    runner: Runner,
    data: SiteData,
    importance: Array,
    settings: Training,
    random: np.random.Generator,
) -> Iterator[Batch]:
    """`importance` has one entry for each training film."""
    training = data.rows("train")
    for indices, weights in draw(importance, settings.local_steps, settings.batch_size, random):
        rows = training[indices]
        images = runner.tensor(data.images, rows)
        if settings.augmentation:
            images = change_pose(images, settings.augmentation, random)
            images = change_exposure(images, settings.augmentation, random)
        yield Batch(
            rows=rows,
            weights=torch.tensor(weights, dtype=torch.float32, device=runner.device),
            images=images,
            labels=torch.tensor(data.labels[rows], device=runner.device),
        )
