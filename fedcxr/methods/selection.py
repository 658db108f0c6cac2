"""Choosing a round by validation, never by test data, and the learning-rate schedule."""

import math
from collections.abc import Mapping
from statistics import fmean

from fedcxr.aggregates import Scores
from fedcxr.config.run import Recipe
from fedcxr.methods.aggregation import weighted_sum
from fedcxr.records import Tensors

_PLATEAU_ROUNDS, _PLATEAU_FACTOR = 2, 0.5


def improves(candidate: Mapping[str, Scores], best: Mapping[str, Scores], metric: str) -> bool:
    """Whether the mean over the sites that scored both models is strictly better.

    Loss decides where AUROC is tied or cannot be estimated.
    """
    pairs = [(candidate[site], best[site]) for site in sorted(candidate.keys() & best.keys())]
    gains = [
        new.auroc - old.auroc
        for new, old in pairs
        if metric == "auroc" and new.auroc is not None and old.auroc is not None
    ]
    if gains and abs(fmean(gains)) > 1e-12:
        return fmean(gains) > 0
    return bool(pairs) and fmean(old.loss - new.loss for new, old in pairs) > 0


def running_average(average: Tensors, latest: Tensors, number: int, recipe: Recipe) -> Tensors:
    """The mean of the later rounds' weights up to round `number`, if the recipe keeps one."""
    if recipe.selection.method == "average" and (count := number - recipe.rounds // 4) > 0:
        return weighted_sum([latest, average], [1 / count, 1 - 1 / count])
    return average


def learning_rate_scale(recipe: Recipe, finished_rounds: int, stale_rounds: int) -> float:
    """`stale_rounds` counts the rounds so far that did not improve on validation."""
    warmup = recipe.warmup_in(finished_rounds + 1)
    match recipe.training.schedule:
        case "cosine":
            return warmup * (1 + math.cos(math.pi * finished_rounds / recipe.rounds)) / 2
        case "plateau":
            return warmup * _PLATEAU_FACTOR ** (stale_rounds // _PLATEAU_ROUNDS)
        case "constant":
            return warmup
