"""Whether the border of a film, which shows no lung, gives away its label."""

from itertools import pairwise

import numpy as np

from fedcxr.aggregates import Estimate
from fedcxr.methods.prevalence import log_softmax
from fedcxr.metrics.performance import Answers, macro_auroc
from fedcxr.records import Array

_CELLS, _FOLDS, _RIDGE = 16, 5, 0.1
_SUSPECT_AUROC, _CHANCE = 0.7, 0.5


def border_features(images: Array) -> Array:
    """The mean and deviation of each outer cell of a 16 × 16 grid. A volume's slices are pooled."""
    slices = images.reshape(len(images), -1, *images.shape[-2:])
    spans = [
        slice(*span) for span in pairwise(np.linspace(0, images.shape[-1], _CELLS + 1, dtype=int))
    ]
    cells = [
        slices[:, :, rows, columns].reshape(len(images), -1)
        for row, rows in enumerate(spans)
        for column, columns in enumerate(spans)
        if {row, column} & {0, _CELLS - 1}
    ]
    return np.stack([part for cell in cells for part in (cell.mean(1), cell.std(1))], axis=1)


def border_auroc(features: Array, labels: Array, patients: Array) -> Estimate | None:
    """Of ridge regression, cross-validated by patient. None with a single class."""
    classes, labels = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        return None
    _, first, owner = np.unique(patients, return_index=True, return_inverse=True)
    # Folds are stratified: one with more cases would be scored by a model that saw fewer.
    order = np.lexsort((np.random.default_rng(0).random(len(first)), labels[first]))
    folds = (np.argsort(order) % _FOLDS)[owner]
    scaled = (features - features.mean(0)) / (features.std(0) + 1e-6)
    targets, scores = np.eye(len(classes))[labels], np.empty((len(labels), len(classes)))
    for fold in np.unique(folds):
        centre = scaled[folds != fold].mean(0)
        seen = scaled[folds != fold] - centre
        gram = seen.T @ seen + _RIDGE * len(seen) * np.eye(seen.shape[1])
        weights = np.linalg.solve(gram, seen.T @ targets[folds != fold])
        scores[folds == fold] = (scaled[folds == fold] - centre) @ weights
    measured = macro_auroc(Answers(log_softmax(scores), labels, patients), range(len(classes)))
    return measured.estimate if measured else None


def is_likely_shortcut(auroc: Estimate) -> bool:
    return auroc.value >= _SUSPECT_AUROC and auroc.low > _CHANCE
