"""Which films a round trains on, and how they reach the device."""

from collections.abc import Iterator

import numpy as np
import torch

from fedcxr.config.run import Recipe
from fedcxr.methods.terms import Batch
from fedcxr.records import Array
from fedcxr_site.augmentation import augment
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.opacities import paint_opacities
from fedcxr_site.runner import Runner


def limit_patients(importance: Array, patients: Array, minimum: int) -> Array:
    """Lower the heaviest patients until none is more than 1/`minimum` of an update."""
    owner = np.unique(patients, return_inverse=True)[1]
    totals = np.bincount(owner, importance)
    heaviest = np.sort(totals)[::-1]
    for capped in range(min(minimum, len(heaviest))):
        ceiling = heaviest[capped:].sum() / (minimum - capped)
        if 0 < heaviest[capped] <= ceiling:
            return np.asarray(importance * (ceiling / np.maximum(totals, ceiling))[owner])
    return importance  # Too few patients: the gate will withhold the update.


def draw(
    importance: Array, steps: int, batch_size: int, random: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """For each step, indices and loss weights whose expectation follows `importance`.

    Systematic sampling: with equal importance no film is drawn twice before all were drawn once.
    """
    shares = importance / importance.sum()
    if batch_size >= len(shares):
        yield from [(np.flatnonzero(shares), shares[shares > 0])] * steps
        return
    order = random.permutation(np.flatnonzero(shares))
    marks = (np.arange(steps * batch_size) + random.random()) / (steps * batch_size)
    drawn = order[np.searchsorted(shares[order].cumsum(), marks).clip(max=len(order) - 1)]
    for indices in random.permutation(drawn).reshape(steps, batch_size):
        yield indices, np.full(batch_size, 1 / batch_size)


def make_batches(
    runner: Runner, data: SiteData, importance: Array, recipe: Recipe, random: np.random.Generator
) -> Iterator[Batch]:
    """`importance` has one entry for each training film."""
    settings, training = recipe.training, data.rows("train")
    for indices, weights in draw(importance, settings.local_steps, settings.batch_size, random):
        rows = training[indices]
        shown = _stand_ins(rows, data, recipe, random)
        images = runner.tensor(data.images, shown)
        if (painted := np.flatnonzero(shown != rows)).size:
            images[painted] = paint_opacities(images[painted], random)[0]
        if recipe.model.segmentation:
            images = torch.cat([images, runner.tensor(data.masks, shown)], dim=1)
        images = augment(images, settings.augmentation, random)
        yield Batch(
            rows=rows,
            weights=torch.tensor(weights, dtype=torch.float32, device=runner.device),
            images=images[:, :1],
            labels=torch.tensor(data.labels[rows], device=runner.device),
            masks=images[:, 1:] if recipe.model.segmentation else None,
            has_mask=torch.tensor(data.has_mask[shown], device=runner.device),
        )


def _stand_ins(rows: Array, data: SiteData, recipe: Recipe, random: np.random.Generator) -> Array:
    """`rows`, with some diseased films replaced by healthy ones that are to be painted."""
    if (opacities := recipe.opacities) is None or not opacities.share:
        return rows
    healthy, diseased = map(recipe.task.classes.index, (opacities.healthy, opacities.diseased))
    canvases = np.flatnonzero((data.labels == healthy) & (data.splits == "train"))
    if not len(canvases):
        return rows
    replaced = (data.labels[rows] == diseased) & (random.random(len(rows)) < opacities.share)
    return np.where(replaced, random.choice(canvases, len(rows)), rows)
