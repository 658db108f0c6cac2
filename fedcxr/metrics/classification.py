"""How well probabilities agree with labels."""

import numpy as np

from fedcxr.aggregates import Scores
from fedcxr.records import Array


def auroc(is_case: Array, scores: Array) -> float:
    """The chance that a case outscores a non-case, a tie counting half."""
    others, cases = np.sort(scores[~is_case]), scores[is_case]
    beaten = np.searchsorted(others, cases, "left") + np.searchsorted(others, cases, "right")
    return float(beaten.mean() / (2 * len(others)))


def log_odds(log_probabilities: Array, label: int) -> Array:
    """What a class's films are ranked by, since probabilities near 1 round to ties."""
    rest = np.logaddexp.reduce(np.delete(log_probabilities, label, axis=1), axis=1)
    return np.asarray(log_probabilities[:, label] - rest)


def score(log_probabilities: Array, labels: Array, patients: Array, min_per_class: int) -> Scores:
    """AUROC is the mean, one class against the rest, over classes with enough patients."""
    aurocs = []
    for label in range(log_probabilities.shape[1]):
        is_case = labels == label
        if min(len(np.unique(patients[side])) for side in (is_case, ~is_case)) >= min_per_class:
            aurocs.append(auroc(is_case, log_odds(log_probabilities, label)))
    return Scores(
        films=len(labels),
        patients=len(np.unique(patients)),
        loss=float(-log_probabilities[np.arange(len(labels)), labels].mean()),
        accuracy=float((log_probabilities.argmax(1) == labels).mean()),
        auroc=float(np.mean(aurocs)) if aurocs else None,
    )
