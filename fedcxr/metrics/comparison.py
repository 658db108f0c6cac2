"""Tests of whether two classifiers differ on the same films. P-values are two-sided."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from fedcxr.metrics.intervals import by_patient
from fedcxr.metrics.ranking import placements
from fedcxr.metrics.weighted import contests
from fedcxr.records import Array

_MOST_FLIPPED = 16  # values whose signs are enumerated; with more, as many patterns are drawn


def delong(first: Array, second: Array, labels: Array, patients: Array) -> tuple[float, float]:
    """The difference in AUROC of two sets of (films, classes) probabilities, and its variance.

    This is DeLong's (1988), summed by patient as in Obuchowski (1997).
    """
    influence, differences = np.zeros(len(labels)), []
    pairs = zip(*(contests(one, labels, patients, 2) for one in (first, second)), strict=True)
    for (is_case, scores), (_, rival) in pairs:
        gains = placements(is_case, scores) - placements(is_case, rival)
        differences.append(gains[is_case].mean())
        for side in (is_case, ~is_case):
            count = len(np.unique(patients[side]))
            scale = math.sqrt(count / (count - 1)) / side.sum()
            influence[side] += (gains[side] - differences[-1]) * scale
    if not differences:
        return math.nan, math.nan
    variance = np.square(by_patient(influence, patients)).sum() / len(differences) ** 2
    return float(np.mean(differences)), float(variance)


def delong_test(parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The mean difference over `delong` of test sets that share no patient, and its p-value."""
    differences, variances = np.array(parts).T
    difference, error = float(differences.mean()), math.sqrt(variances.sum()) / len(parts)
    if error < 1e-12:
        return difference, 1.0 if abs(difference) < 1e-12 else math.nan
    return difference, float(2 * special.ndtr(-abs(difference) / error))


def mcnemar(first_is_right: Array, second_is_right: Array, patients: Array) -> float:
    """McNemar's exact test, in which all of a patient's films change sides together."""
    from scipy import stats  # Slow to import, and most studies never come here.

    margins = np.abs(net := by_patient(1.0 * first_is_right - second_is_right, patients))
    chances = np.ones(1)  # of each sum of the margins that fall to the first classifier
    for margin, count in zip(*np.unique(margins[margins > 0], return_counts=True), strict=True):
        spaced = np.zeros(int(margin * count) + 1)
        spaced[:: int(margin)] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chances = np.convolve(chances, spaced)
    fewer = int(margins.sum() - abs(net.sum())) // 2
    return min(1.0, float(2 * chances[: fewer + 1].sum()))


def sign_flip_test(values: Array) -> float:
    """The permutation test that independent paired differences are symmetric about 0."""
    if not np.isfinite(values).all():
        return math.nan
    if len(values) <= _MOST_FLIPPED:
        flipped = np.arange(2 ** len(values))[:, None] >> np.arange(len(values)) & 1
    else:
        flipped = np.random.default_rng(0).integers(2, size=(2**_MOST_FLIPPED, len(values)))
        flipped[0] = 0
    return float((np.abs((1 - 2 * flipped) @ values) >= abs(values.sum()) - 1e-12).mean())


def holm(p_values: Sequence[float] | Array) -> Array:
    """Holm's adjustment for testing them all. A NaN is no test, and stays NaN."""
    adjusted = np.array(p_values, np.float64)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    scaled = adjusted[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
