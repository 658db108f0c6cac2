"""95% intervals in closed form, which treat the patient as the unit and hold at small sizes.

A few patients say little about a variance. Each variance is therefore shrunk towards the largest
that it could be, as if all of a patient's films were one, and large samples outgrow that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from fedcxr.aggregates import Estimate
from fedcxr.records import Array

TAIL = 0.025
Z = float(special.ndtri(1 - TAIL))

_CAUTION = 2.0  # how many patients' worth of weight the worst case gets
_CORRELATION_TRUST = 8  # A correlation needs less caution, since the limits it joins have theirs.


@dataclass(frozen=True)
class Measured:
    """An estimate, with what is needed to combine it with others of the same films."""

    estimate: Estimate
    influence: Array  # (films,) each one's part in the estimate's error; they sum to 0
    evidence: float  # about how many patients that error is seen in


def estimate(value: float, low: float, high: float) -> Estimate:
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def by_patient(values: Array, patients: Array) -> Array:
    """The sum over each patient's films."""
    return np.bincount(np.unique(patients, return_inverse=True)[1], values)


def fewest_independent(patients: Array) -> float:
    """How many independent films these are worth if each patient's films agree (Kish)."""
    return float(len(patients) ** 2 / np.square(np.unique(patients, return_counts=True)[1]).sum())


def shrunk(ratio: float, evidence: float) -> float:
    """The `ratio` of a measured variance to its worst case, drawn towards 1."""
    return (evidence * ratio + _CAUTION) / (evidence + _CAUTION)


def effective_size(values: Array, patients: Array) -> float:
    """How many coin tosses would give the mean of `values`, each in [0, 1], as precisely."""
    mean, fewest = float(values.mean()), fewest_independent(patients)
    if not 0 < mean < 1:
        return fewest
    variance = np.square(by_patient((values - mean) / len(values), patients)).sum()
    ratio = min(float(variance) * fewest / (mean * (1 - mean)), 1)
    return fewest / shrunk(ratio, fewest * min(mean, 1 - mean))


def share(values: Array, patients: Array, among: Array | None = None) -> Measured:
    """The mean of `values` in [0, 1], over the films `among`.

    Clopper and Pearson's interval at the effective sample size, after Korn and Graubard. It is
    theirs exactly for values of 0 or 1 and one film a patient.
    """
    among = np.ones(len(values), bool) if among is None else among
    chosen = values[among].astype(np.float64)
    mean, size = float(chosen.mean()), effective_size(chosen, patients[among])
    hits, misses = mean * size, (1 - mean) * size
    low = special.betaincinv(hits, misses + 1, TAIL) if hits > 1e-9 else 0
    high = special.betaincinv(hits + 1, misses, 1 - TAIL) if misses > 1e-9 else 1
    influence = np.where(among, (values - mean) / len(chosen), 0)
    return Measured(estimate(mean, low, high), influence, min(hits, misses))


def combine(parts: Sequence[Measured], weights: Sequence[float], patients: Array) -> Measured:
    """A weighted sum of estimates from the same films, its limits recovered from theirs.

    This is Zou and Donner's method. Correlations are shrunk towards the cautious side: none where
    they would narrow the interval, and full where they would widen it.
    """
    signed = np.array(weights)
    errors = np.stack([by_patient(part.influence, patients) for part in parts])
    errors *= np.sign(signed)[:, None] / np.linalg.norm(errors, axis=1, keepdims=True).clip(1e-12)
    evidence = min(part.evidence for part in parts)
    trust, cautious = 1 - shrunk(0, _CORRELATION_TRUST * evidence), np.outer(signed, signed) > 0
    correlation = trust * errors @ errors.T + (1 - trust) * cautious
    np.fill_diagonal(correlation, 1)

    values = np.array([part.estimate.value for part in parts])
    limits = np.array([(part.estimate.low, part.estimate.high) for part in parts])
    reach = np.sort(signed[:, None] * (limits - values[:, None]), axis=1)
    down, up = np.sqrt(np.einsum("is,ij,js->s", reach, correlation, reach).clip(0))
    value, influence = float(signed @ values), signed @ np.stack([p.influence for p in parts])
    return Measured(estimate(value, value - down, value + up), influence, evidence)


def independent_mean(parts: Sequence[Estimate]) -> Estimate:
    """The mean of estimates from different patients, such as those of different sites."""
    values, lows, highs = np.array([(part.value, part.low, part.high) for part in parts]).T
    down, up = (float(np.linalg.norm(values - limits)) / len(parts) for limits in (lows, highs))
    return estimate(values.mean(), values.mean() - down, values.mean() + up)
