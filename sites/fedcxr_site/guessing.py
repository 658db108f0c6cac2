"""The labels that a site without any trains on in one round."""

from dataclasses import replace

import numpy as np

from fedcxr.config.policy import Policy
from fedcxr.config.run import Recipe
from fedcxr.methods.self_training import MAX_GUESSES, guess_labels
from fedcxr.records import Array
from fedcxr_site.data.dataset import NO_LABEL, SiteData
from fedcxr_site.runner import Runner

_CANVASES = 56  # about how many healthy films the finder's round picks from


def with_guesses(
    runner: Runner, data: SiteData, recipe: Recipe, policy: Policy, prevalence: Array, seed: int
) -> SiteData | None:
    """The data with guessed labels, unless they would be of too few patients."""
    assert recipe.self_training is not None
    # A round draws few films, so it guesses about a sample.
    sample = MAX_GUESSES
    if recipe.opacities and not recipe.training.fine_tune:
        healthy = prevalence[recipe.task.classes.index(recipe.opacities.healthy)]
        canvases = max(4 * policy.min_patients, _CANVASES)
        sample = min(sample, round(canvases / max(healthy, 0.01)))
    rows = np.random.default_rng(seed).permutation(data.rows("train"))[:sample]
    logits = runner.logits(runner.pooled(data.images, rows))
    labels = data.labels.copy()
    labels[rows] = guess_labels(logits, prevalence, recipe.self_training.confident)
    guessed = data.count_patients(np.flatnonzero(labels != NO_LABEL))
    return replace(data, labels=labels) if guessed >= policy.min_patients else None
