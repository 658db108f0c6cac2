"""Intervals for a score that was averaged over seeds and folds.

Folds of one seed share their test films, films of one patient are alike, and seeds may share
patients. Treating any of these as independent makes an interval too narrow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fedcxr.records import Array

RESAMPLES = 1000
_QUANTILE = 0.975


class Bounds(NamedTuple):
    """Of a 95% interval. NaN if there is none."""

    low: float = math.nan
    high: float = math.nan


def resample_patients(
    patients: Array, labels: Array, resamples: int, random: np.random.Generator
) -> Array:
    """(resamples, films): how often each film's patient is drawn, class by class."""
    _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
    counts = np.empty((resamples, len(first)), np.uint8)
    for label in np.unique(labels[first]):
        size = int((members := labels[first] == label).sum())
        for row in counts:
            row[members] = np.bincount(random.integers(size, size=size), minlength=size)
    return np.asarray(counts[:, owner])


def mean_overlap(test_patients: Sequence[Array]) -> float:
    """The share of its test patients that one seed has in common with another."""
    sets = [set(patients.tolist()) for patients in test_patients]
    shares = [len(a & b) / max(1, min(len(a), len(b))) for a, b in combinations(sets, 2)]
    return float(np.mean(shares)) if shares else 1.0


@dataclass(frozen=True)
class Figure:
    """A score in every run. Differences stay paired if they come from the same resamples."""

    runs: Array  # (seeds, folds)
    resampled: Array | None  # (resamples, seeds): each seed's mean, with its patients redrawn
    overlap: float  # see `mean_overlap`
    patients: int  # of the rarest class, over all the seeds' test films
    is_share: bool = True  # lies between 0 and 1, as a difference does not
    least_reach: float = 0.0  # of a difference's interval

    @property
    def estimate(self) -> float:
        return float(self.runs.mean())

    @property
    def seeds(self) -> Array:
        return np.asarray(self.runs.mean(1))

    def __sub__(self, other: Self) -> "Figure":
        return _combine([self, other], [1, -1], is_share=False)

    @staticmethod
    def mean(figures: Sequence["Figure"]) -> "Figure":
        weights = [1 / len(figures)] * len(figures)
        return _combine(figures, weights, is_share=all(figure.is_share for figure in figures))

    def interval(self) -> Bounds:
        return self.run_bootstrap() if self.resampled is None else self.image_bootstrap()

    def run_bootstrap(self) -> Bounds:
        """Resample whole seeds, each with its folds.

        A mean's bootstrap variance is known exactly, so nothing is drawn. Patients that seeds
        share do not average out, which Nadeau and Bengio's (2003) term makes up for.
        """
        count = len(self.runs)
        if self.overlap >= 1:
            return Bounds()
        variance = self.seeds.var(ddof=1) * (1 / count + self.overlap / (1 - self.overlap))
        return self._bounds(variance, count - 1)

    def image_bootstrap(self) -> Bounds:
        """Resample patients, each with their films in every run, and add training's variance.

        That is the part of the seeds' spread which their different test films do not explain.
        """
        if self.resampled is None or self.patients < 2:
            return Bounds()
        count, noise = len(self.runs), self.resampled - self.resampled.mean(0)
        testing, between, explained = noise.mean(1).var(), 0.0, 0.0
        if count > 1:
            between = self.seeds.var(ddof=1) / count
            explained = noise.var(1, ddof=1).mean() / count
        variance = testing + max(0, between - explained)
        # Satterthwaite's degrees of freedom, since a few seeds' spread is known only roughly.
        doubt = testing**2 / (self.patients - 1) + between**2 / max(1, count - 1)
        return self._bounds(variance, max(variance**2 / doubt, 1) if doubt else self.patients - 1)

    def independent_runs_bootstrap(self, random: np.random.Generator) -> Bounds:
        """The percentile bootstrap that takes every fold for independent. It is too narrow."""
        means = random.choice(self.runs.ravel(), (RESAMPLES, self.runs.size)).mean(1)
        return Bounds(*np.quantile(means, [1 - _QUANTILE, _QUANTILE]).tolist())

    def _bounds(self, variance: float, freedom: float) -> Bounds:
        estimate, t = self.estimate, float(special.stdtrit(freedom, _QUANTILE))
        if not self.is_share:
            reach = max(t * math.sqrt(variance), self.least_reach)
            return Bounds(estimate - reach, estimate + reach)
        # Wilson's interval, for as many trials as would give this variance. A perfect score has
        # none, and yet rests on only so many patients.
        spread = estimate * (1 - estimate)
        trials = spread / variance if min(spread, variance) > 1e-12 else self.patients
        pull = t**2 / trials
        centre = (estimate + pull / 2) / (1 + pull)
        reach = math.sqrt(max(spread * pull + pull**2 / 4, 0)) / (1 + pull)
        return Bounds(max(centre - reach, 0.0), min(centre + reach, 1.0))


def _combine(figures: Sequence[Figure], weights: Sequence[float], *, is_share: bool) -> Figure:
    draws = [figure.resampled for figure in figures if figure.resampled is not None]
    # A perfect score does not vary under resampling, and is uncertain all the same.
    reaches = [
        4 / (figure.patients + 4)
        if figure.is_share and figure.estimate in (0, 1)
        else figure.least_reach
        for figure in figures
    ]
    return Figure(
        least_reach=float(np.max(np.abs(weights) * np.array(reaches))),
        runs=np.tensordot(weights, [figure.runs for figure in figures], 1),
        resampled=np.tensordot(weights, draws, 1) if len(draws) == len(figures) else None,
        overlap=max(figure.overlap for figure in figures),
        patients=min(figure.patients for figure in figures),
        is_share=is_share,
    )
