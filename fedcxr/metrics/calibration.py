"""Expected calibration error (ECE): how far probabilities lie from what then happens."""

import numpy as np

from fedcxr.aggregates import Estimate
from fedcxr.metrics.intervals import TAIL, Z, estimate, fewest_independent
from fedcxr.records import Array

_MAX_BINS = 15
_BATCHES, _RESAMPLES_A_BATCH = 8, 50


def forecasts(probabilities: Array, labels: Array) -> tuple[Array, Array]:
    """A probability for each film, and whether it came true.

    Of the second of two classes; among more, of the likeliest.
    """
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], labels == 1
    return probabilities.max(1), probabilities.argmax(1) == labels


def bin_count(patients: int) -> int:
    """The cube root, which balances a bin's noise against its width."""
    return max(1, min(round(patients ** (1 / 3)), _MAX_BINS))


def equal_bins(chances: Array, count: int) -> Array:
    """Each film's bin. Bins hold equally many films, but for ties, which stay together."""
    return np.asarray(np.searchsorted(np.sort(chances), chances) * count // len(chances))


def ece(
    probabilities: Array, labels: Array, patients: Array, bins: int | None = None
) -> tuple[Estimate, Estimate]:
    """The raw and the debiased ECE of (films, classes) probabilities, with one interval.

    Noise inflates the raw figure. The debiased one takes off as much as resampling the patients
    inflates it again, and is never negative.
    """
    chances, outcomes = forecasts(probabilities, labels)
    owner = np.unique(patients, return_inverse=True)[1]
    count = int(owner.max()) + 1
    bins = bins or bin_count(count)
    gaps = np.zeros((count, bins))
    np.add.at(gaps, (owner, equal_bins(chances, bins)), outcomes - chances)
    films, gap = np.bincount(owner), gaps.sum(0) / len(labels)
    raw = float(np.abs(gap).sum())

    random = np.random.default_rng(0)
    batches = (_draw_counts(count, random) for _ in range(_BATCHES))
    resampled = np.vstack([times @ gaps / (times @ films)[:, None] for times in batches])
    debiased = float(np.clip(2 * raw - np.abs(resampled).sum(1).mean(), 0, 1))

    # A bin whose gap could have either sign adds its noise to the raw figure whichever it has.
    noise, sign = resampled - gap, np.sign(gap)
    is_clear = np.abs(gap) > Z * noise.std(0) * 1.5
    inflation = np.where(is_clear, sign * noise, np.abs(noise)).sum(1)
    # Resampling shows nothing of an outcome that a small sample happens to lack.
    unseen = 1 / fewest_independent(patients)
    low = max(raw - float(np.quantile(inflation, 1 - TAIL)) - unseen, 0)
    high = min(raw + Z * float((noise @ sign).std()) + unseen, 1)
    low = min(low, debiased)
    return estimate(raw, low, high), estimate(debiased, low, high)


def _draw_counts(patients: int, random: np.random.Generator) -> Array:
    """(resamples, patients): how often each patient is drawn."""
    shape = _RESAMPLES_A_BATCH, patients
    cells = random.integers(patients, size=shape) + patients * np.arange(shape[0])[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(shape).astype(np.float64)
