"""The classifier in closed form: shrunken linear discriminant analysis from sites' summaries.

With every direction released, it equals the fit on the pooled, standardised films.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedcxr.aggregates import FeatureSummary
from fedcxr.methods import standardisation
from fedcxr.methods.standardisation import Reference
from fedcxr.records import Array

# Training films look better separated than new ones will, so the logits are cooled until two
# classes lie at most this far apart: the gap of calibrated Gaussian scores at AUROC 0.92.
_MAX_LOGIT_GAP = 4.0


@dataclass(frozen=True)
class WarmStart:
    feature_mean: Array  # the standardisation of all sites together
    feature_scale: Array
    reference: Reference
    weight: Array  # (classes, features), for equally likely classes
    bias: Array


def warm_start(
    summaries: Sequence[FeatureSummary], classes: int, shrinkage: float, *, per_site: bool
) -> WarmStart:
    """Every class must be in some summary. `per_site` standardises each site apart."""
    pooled = standardisation.pool(summaries, classes)
    centre, scale = pooled.class_means.mean(0), np.sqrt(pooled.variance)
    if per_site:
        reference = standardisation.shared_reference(summaries, classes, centre)
        frames = [standardisation.match_labelled(summary, reference) for summary in summaries]
    else:
        class_means = (pooled.class_means - centre) / scale
        reference = Reference(class_means=class_means, variance=np.ones_like(scale))
        frames = [(centre, scale)] * len(summaries)

    diagonal, directions = _pooled_covariance(summaries, frames, reference)
    middle = reference.class_means.mean(0)
    contrasts = reference.class_means - middle
    weight = _solve(diagonal + shrinkage, directions, contrasts)
    gap = 2 * np.sum(weight * contrasts) / (classes - 1)
    weight *= _MAX_LOGIT_GAP / max(gap, _MAX_LOGIT_GAP)
    bias = -np.sum(weight * (middle + contrasts / 2), axis=1)
    return WarmStart(centre, scale, reference, weight, bias)


def _pooled_covariance(
    summaries: Sequence[FeatureSummary],
    frames: Sequence[tuple[Array, Array]],
    reference: Reference,
) -> tuple[Array, Array]:
    """What the classifier should ignore, in standardised features, as diag(d) + D.T @ D."""
    films = sum(summary.films for summary in summaries)
    diagonal, directions = np.zeros_like(reference.variance), []
    for summary, (mean, scale) in zip(summaries, frames, strict=True):
        for spread in filter(None, (summary, summary.nuisance)):
            diagonal += summary.films / films * standardisation.own_variance(spread) / scale**2
            directions.append(np.sqrt(summary.films / films) * spread.directions / scale)
        for label, cell in summary.classes.items():
            disagreement = (cell.mean - mean) / scale - reference.class_means[label]
            directions.append(np.sqrt(cell.films / films) * disagreement)
    return diagonal, np.vstack(directions)


def _solve(diagonal: Array, directions: Array, targets: Array) -> Array:
    """targets @ inv(diag(diagonal) + directions.T @ directions), by Woodbury's identity."""
    scaled = directions / diagonal
    core = np.eye(len(directions)) + scaled @ directions.T
    return np.asarray(targets / diagonal - np.linalg.solve(core, scaled @ targets.T).T @ scaled)
