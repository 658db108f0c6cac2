"""From every run's predictions on a cohort to figures with intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedcxr.config.run import Config
from fedcxr.metrics.calibration import ece
from fedcxr.metrics.ranking import specificity_at
from fedcxr.metrics.resampling import RESAMPLES, Figure, mean_overlap, resample_patients
from fedcxr.metrics.weighted import contests, weighted_scores
from fedcxr.randomness import derive_seed
from fedcxr.records import Array

METRICS = {
    "auroc": "AUROC",
    "accuracy": "accuracy",
    "precision": "precision",
    "sensitivity": "sensitivity",
    "f1": "F1",
    "specificity_at_95": "specificity at 95% sensitivity",
    "brier": "Brier score",
    "ece": "raw ECE",
    "debiased_ece": "debiased ECE",
}

_MANY_FILMS = 5000

Figures = dict[str, Figure]  # by metric
Predictions = Sequence[Sequence[Array]]  # [seed][fold], each (films, classes)


def class_order(config: Config) -> Array:
    """Puts the positive one of two classes second, as the scores expect. It is its own inverse."""
    order = np.arange(len(config.task.classes))
    return order[::-1] if config.evaluation.positive_class(config.task.classes) == 0 else order


class Examiner:
    """One cohort's test films, for each seed, and one resampling of them for every model."""

    def __init__(
        self,
        name: str,
        labels: Array,
        patients: Array,
        rows: Sequence[Array],
        resamples: int = RESAMPLES,
    ) -> None:
        self.rows = rows
        self.labels = [labels[some] for some in rows]
        self.patients = [patients[some] for some in rows]
        self._used = used = np.unique(np.concatenate(rows))
        random = np.random.default_rng(derive_seed(name, "bootstrap"))
        # Fewer resamples, used over again, still give a large cohort's standard error to 5%.
        self._repeats = 5 if len(used) > _MANY_FILMS else 1
        counts = resample_patients(patients[used], labels[used], resamples // self._repeats, random)
        self._weights = np.pad(counts, ((1, 0), (0, 0)), constant_values=1)  # first, as they are
        self._overlap = mean_overlap(self.patients)
        self._fewest = min(
            len(np.unique(patients[used][labels[used] == label])) for label in set(labels[used])
        )

    def figures(self, predictions: Predictions, *, calibration: bool = True) -> Figures:
        """Leaving out `calibration` also leaves out specificity, and most of the time."""
        runs: dict[str, list[Array]] = {}
        resampled: dict[str, list[Array]] = {}
        for seed, folds in enumerate(predictions):
            films = self.labels[seed], self.patients[seed]
            weights = self._weights[:, np.searchsorted(self._used, self.rows[seed])].astype(float)
            scores = [weighted_scores(fold, *films, weights) for fold in folds]
            for metric in scores[0]:
                table = np.array([fold[metric] for fold in scores])
                runs.setdefault(metric, []).append(table[:, 0])
                # A resample of few patients can lack a class, and then says nothing.
                table = np.where(np.isnan(table), table[:, :1], table)
                resampled.setdefault(metric, []).append(table[:, 1:].mean(0))
            slow = [_unweighted_scores(fold, *films) for fold in folds if calibration]
            for metric in slow[0] if slow else ():
                runs.setdefault(metric, []).append(np.array([fold[metric] for fold in slow]))
        return {
            metric: Figure(
                np.array(runs[metric]),
                np.tile(resampled[metric], self._repeats).T if metric in resampled else None,
                self._overlap,
                self._fewest,
            )
            for metric in METRICS
            if metric in runs
        }


def _unweighted_scores(probabilities: Array, labels: Array, patients: Array) -> dict[str, float]:
    raw, debiased = ece(probabilities, labels, patients)
    found = [
        specificity_at(0.95, is_case, scores, patients)
        for is_case, scores in contests(probabilities, labels, patients)
    ]
    values = [one.value if one else math.nan for one in found] or [math.nan]
    return {
        "specificity_at_95": float(np.mean(values)),
        "ece": raw.value,
        "debiased_ece": debiased.value,
    }


def describe(figure: Figure) -> dict[str, Any]:
    """A figure's columns in a tidy table."""
    known = math.isfinite(figure.estimate)
    low, high = figure.interval() if known else (math.nan, math.nan)
    run_low, run_high = figure.run_bootstrap() if known else (math.nan, math.nan)
    return {
        "estimate": figure.estimate,
        "low": low,
        "high": high,
        "run_low": run_low,
        "run_high": run_high,
        "least": float(figure.runs.min()),
        "most": float(figure.runs.max()),
    }
