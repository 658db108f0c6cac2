"""Scores under many weightings of the films at once, which is what a bootstrap needs.

`probabilities` is (films, classes) and `weights` (weightings, films). A score is NaN where it is
undefined. With two classes the second is the positive one; with more, scores are their mean.
"""

from collections.abc import Iterator

import numpy as np

from fedcxr.records import Array

_LEAST_PATIENTS = 3  # on each side of an AUROC, as in a run's own scores


def contests(
    probabilities: Array, labels: Array, patients: Array, least: int = _LEAST_PATIENTS
) -> Iterator[tuple[Array, Array]]:
    """Each class against the rest: which films are cases, and their log odds."""
    for label in _scored_classes(probabilities):
        is_case = labels == label
        if min(len(np.unique(patients[side])) for side in (is_case, ~is_case)) >= least:
            sides = probabilities[:, label], np.delete(probabilities, label, axis=1).sum(1)
            yield is_case, np.subtract(*np.log(np.maximum(sides, 1e-300)))


def weighted_auroc(is_case: Array, scores: Array, weights: Array) -> Array:
    others, cases = np.flatnonzero(~is_case), np.flatnonzero(is_case)
    others = others[np.argsort(scores[others])]
    below = np.pad(weights[:, others].cumsum(1), ((0, 0), (1, 0)))
    beaten = below[:, np.searchsorted(scores[others], scores[cases], "left")]
    beaten = beaten + below[:, np.searchsorted(scores[others], scores[cases], "right")]
    return _ratio((weights[:, cases] * beaten).sum(1), 2 * weights[:, cases].sum(1) * below[:, -1])


def weighted_scores(
    probabilities: Array, labels: Array, patients: Array, weights: Array
) -> dict[str, Array]:
    areas = [weighted_auroc(*sides, weights) for sides in contests(probabilities, labels, patients)]
    classes = np.eye(probabilities.shape[1])
    truth, called, total = classes[labels], classes[probabilities.argmax(1)], weights.sum(1)
    hits, present, named = weights @ (truth * called), weights @ truth, weights @ called
    scored = [label for label in _scored_classes(probabilities) if label in labels]
    return {
        "auroc": _mean(areas, total),
        "accuracy": _ratio(hits.sum(1), total),
        "precision": _mean([_ratio(hits[:, c], named[:, c]) for c in scored], total),
        "sensitivity": _mean([_ratio(hits[:, c], present[:, c]) for c in scored], total),
        "f1": _mean([_ratio(2 * hits[:, c], (present + named)[:, c]) for c in scored], total),
        # Halved, so that it lies between 0 and 1 and is the usual one for two classes.
        "brier": _ratio(weights @ np.square(probabilities - truth).sum(1), 2 * total),
    }


def _scored_classes(probabilities: Array) -> range:
    return range(probabilities.shape[1] == 2, probabilities.shape[1])


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def _mean(parts: list[Array], like: Array) -> Array:
    return np.asarray(np.mean(parts, axis=0)) if parts else np.full(len(like), np.nan)
