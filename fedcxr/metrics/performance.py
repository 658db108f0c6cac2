"""All the figures of one set of films, each with its interval."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedcxr.aggregates import Baseline, Bin, Detection, Estimate, Performance
from fedcxr.metrics.calibration import ece, equal_bins
from fedcxr.metrics.classification import log_odds
from fedcxr.metrics.intervals import Measured, combine, estimate, share
from fedcxr.metrics.ranking import measure_auroc, specificity_at
from fedcxr.records import Array

_MAX_CURVE_BINS = 20


@dataclass(frozen=True)
class Answers:
    """A model's answers for some labelled films."""

    log_probabilities: Array  # (films, classes)
    labels: Array
    patients: Array

    def __getitem__(self, films: Array) -> "Answers":
        return Answers(self.log_probabilities[films], self.labels[films], self.patients[films])

    @property
    def predictions(self) -> Array:
        return np.asarray(self.log_probabilities.argmax(1))

    def count(self, films: Array | slice = slice(None)) -> dict[str, int]:
        patients = self.patients[films]
        return {"films": len(patients), "patients": len(np.unique(patients))}


def f1(is_case: Array, called: Array, patients: Array) -> Measured:
    """F1 is 2J / (1 + J), where J is the share of hits among the hits and errors."""
    hits = share(1.0 * (is_case & called), patients, among=is_case | called)
    value, low, high = (2 * limit / (1 + limit) for _, limit in hits.estimate)
    return Measured(
        estimate(value, low, high), hits.influence * (2 - value) ** 2 / 2, hits.evidence
    )


def detection(is_case: Array, called: Array, scores: Array, patients: Array) -> Detection:
    """There must be a case."""
    right, has_others = 1.0 * (is_case == called), not is_case.all()
    at_90, at_95 = (
        specificity_at(sensitivity, is_case, scores, patients) if has_others else None
        for sensitivity in (0.9, 0.95)
    )
    return Detection(
        films=int(is_case.sum()),
        patients=len(np.unique(patients[is_case])),
        auroc=measure_auroc(is_case, scores, patients).estimate if has_others else None,
        sensitivity=share(right, patients, is_case).estimate,
        specificity=share(right, patients, ~is_case).estimate if has_others else None,
        precision=share(right, patients, called).estimate if called.any() else None,
        f1=f1(is_case, called, patients).estimate,
        specificity_at_90=at_90,
        specificity_at_95=at_95,
    )


def macro_auroc(answers: Answers, classes: Collection[int]) -> Measured | None:
    """The mean over those of `classes` that have films on both sides."""
    contrasted = _contrasted(answers, classes)
    if answers.log_probabilities.shape[1] == 2:
        contrasted = contrasted[-1:]  # Both have the same.
    parts = [
        measure_auroc(
            answers.labels == label, log_odds(answers.log_probabilities, label), answers.patients
        )
        for label in contrasted
    ]
    return _mean(parts, answers.patients)


def macro_f1(answers: Answers, classes: Collection[int]) -> Measured | None:
    parts = [
        f1(answers.labels == label, answers.predictions == label, answers.patients)
        for label in _contrasted(answers, classes)
    ]
    return _mean(parts, answers.patients)


def accuracy(answers: Answers) -> Measured:
    return share(1.0 * (answers.predictions == answers.labels), answers.patients)


def brier(answers: Answers) -> Measured:
    probabilities = np.exp(answers.log_probabilities)
    errors = probabilities - np.eye(probabilities.shape[1])[answers.labels]
    return share(np.square(errors).sum(1) / 2, answers.patients)


def performance(
    answers: Answers, classes: Collection[int], screening: Detection | None = None
) -> Performance:
    """Only `classes`, each of which must have a film, enter the figures that are by class."""
    labels, patients, logs = answers.labels, answers.patients, answers.log_probabilities
    raw, debiased = ece(np.exp(logs), labels, patients)
    return Performance(
        **answers.count(),
        auroc=_estimate(macro_auroc(answers, classes)),
        accuracy=accuracy(answers).estimate,
        macro_f1=_estimate(macro_f1(answers, classes)),
        brier=brier(answers).estimate,
        ece=raw,
        ece_debiased=debiased,
        classes={
            label: detection(
                labels == label, answers.predictions == label, log_odds(logs, label), patients
            )
            for label in sorted(classes)
        },
        screening=screening,
    )


def compare(answers: Answers, alone: Answers, classes: Collection[int]) -> Baseline:
    """The model that a site trained `alone`, and the paired gain over it."""
    ours, theirs = macro_auroc(answers, classes), macro_auroc(alone, classes)

    def gain(one: Measured, other: Measured) -> Estimate:
        return combine((one, other), (1, -1), answers.patients).estimate

    return Baseline(
        auroc=_estimate(theirs),
        accuracy=accuracy(alone).estimate,
        auroc_gain=gain(ours, theirs) if ours and theirs else None,
        accuracy_gain=gain(accuracy(answers), accuracy(alone)),
    )


def curve(answers: Answers, label: int, min_patients: int) -> list[Bin]:
    """As many equal bins as can each hold `min_patients`, for both ROC and reliability."""
    scores, is_case = log_odds(answers.log_probabilities, label), answers.labels == label
    for count in range(min(answers.count()["patients"] // min_patients, _MAX_CURVE_BINS), 0, -1):
        numbers = equal_bins(scores, count)
        bins = [numbers == number for number in np.unique(numbers)]
        if all(answers.count(members)["patients"] >= min_patients for members in bins):
            return [
                Bin(
                    **answers.count(members),
                    cases=int(is_case[members].sum()),
                    probability=float(np.exp(answers.log_probabilities[members, label]).mean()),
                    observed=share(1.0 * is_case, answers.patients, members).estimate,
                )
                for members in bins
            ]
    return []


def _contrasted(answers: Answers, classes: Collection[int]) -> list[int]:
    return [label for label in sorted(classes) if (answers.labels != label).any()]


def _mean(parts: Sequence[Measured], patients: Array) -> Measured | None:
    return combine(parts, [1 / len(parts)] * len(parts), patients) if parts else None


def _estimate(measured: Measured | None) -> Estimate | None:
    return measured.estimate if measured else None
