"""How well scores put cases above other films. Both kinds of film must be present."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from fedcxr.aggregates import Estimate
from fedcxr.metrics.intervals import (
    TAIL,
    Measured,
    Z,
    by_patient,
    combine,
    effective_size,
    estimate,
    fewest_independent,
    shrunk,
)
from fedcxr.records import Array


def placements(is_case: Array, scores: Array) -> Array:
    """For each film, the share of the other kind that it is rightly ordered with (DeLong)."""
    placed = np.empty(len(scores))
    for side, signed in ((is_case, scores), (~is_case, -scores)):
        others, own = np.sort(signed[~side]), signed[side]
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        placed[side] = beaten / (2 * len(others))
    return placed


def measure_auroc(is_case: Array, scores: Array, patients: Array) -> Measured:
    """A score interval, as Newcombe's, so that it has a width even at an AUROC of 1.

    Hanley and McNeil's model says how the variance changes with the true AUROC. Its level comes
    from DeLong's variance summed by patient, as Obuchowski does.
    """
    placed = placements(is_case, scores)
    value = float(placed[is_case].mean())
    influence = (placed - value) / np.where(is_case, is_case.sum(), (~is_case).sum())
    cases, others = fewest_independent(patients[is_case]), fewest_independent(patients[~is_case])

    def modelled(area: Array) -> Array:
        overlap = (1 - area) / (2 - area) + area / (1 + area)
        pairs = area * (1 - area) * (1 + ((cases + others) / 2 - 1) * overlap)
        return np.asarray(pairs / (cases * others))

    fewer = min(cases, others)
    evidence = (fewer - 1) * min(value, 1 - value)
    variance = np.square(by_patient(influence, patients)).sum() * fewer / max(fewer - 1, 1)
    level = shrunk(variance / max(float(modelled(np.array(value))), 1e-300), evidence)
    inside, outside = np.full(2, value), np.array([0.0, 1.0])
    for _ in range(30):
        middle = (inside + outside) / 2
        fits = np.square(middle - value) <= Z**2 * level * modelled(middle)
        inside, outside = np.where(fits, middle, inside), np.where(fits, outside, middle)
    return Measured(estimate(value, *outside), influence, evidence)


def auroc_interval(is_case: Array, scores: Array, patients: Array) -> Estimate:
    return measure_auroc(is_case, scores, patients).estimate


def auroc_difference(is_case: Array, scores: Array, rival: Array, patients: Array) -> Estimate:
    """The AUROC of `scores` less that of `rival`, on the same films."""
    both = [measure_auroc(is_case, some, patients) for some in (scores, rival)]
    return combine(both, (1, -1), patients).estimate


def specificity_at(
    sensitivity: float, is_case: Array, scores: Array, patients: Array
) -> Estimate | None:
    """The best specificity of a threshold that reaches `sensitivity`.

    None with too few cases to miss even one. The true threshold lies between two neighbouring
    cases with binomial chances, and the interval mixes the specificities that those would give.
    """
    if len(np.unique(patients[is_case])) * (1 - sensitivity) < 1 - 1e-9:
        return None
    cases, others = np.sort(scores[is_case]), np.sort(scores[~is_case])
    threshold = cases[math.floor(len(cases) * (1 - sensitivity) + 1e-9)]
    found = round(effective_size(1.0 * (scores[is_case] >= threshold), patients[is_case]))
    size = effective_size(1.0 * (scores[~is_case] < threshold), patients[~is_case])

    chances = np.diff(special.bdtr(np.arange(found + 1), found, 1 - sensitivity), prepend=0)
    ranks = ((np.arange(found) + 0.5) * len(cases) / found).astype(int)
    edges = np.concatenate([[-np.inf], cases[ranks], [np.inf]])
    cleared = np.searchsorted(others, edges, "left") / len(others) * size
    likely = chances > 1e-6
    weights, least, most = chances[likely], cleared[:-1][likely], cleared[1:][likely]
    low = _crossing(lambda x: weights @ special.betainc(least + 1e-9, size - least + 1, x), TAIL)
    high = _crossing(lambda x: weights @ special.betainc(most + 1, size - most + 1e-9, x), 1 - TAIL)
    return estimate(float((others < threshold).mean()), low, high)


def _crossing(rising: Callable[[float], Array], level: float) -> float:
    """Where in [0, 1] a distribution function reaches `level`, to four decimals."""
    low, high = 0.0, 1.0
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < level else (low, middle)
    return round(low, 4)
