"""Removing a site's scanner from its features without removing its disease.

A film of class c at site s is modelled as `mean_s + scale_s * (reference_c + noise)`. A site's
mean and scale are therefore found class by class, or against the reference mixed to the site's
stated prevalence, and do not depend on its case mix.
"""

from collections.abc import Sequence

import numpy as np

from fedcxr.aggregates import FeatureMean, FeatureSummary, Spread
from fedcxr.records import Array, Record


class Reference(Record):
    """The federation's standardised features."""

    class_means: Array  # (classes, features)
    variance: Array  # (features,) within a class


def floored(variance: Array) -> Array:
    """Keeps a feature that barely varies at one site from being magnified at another.

    One that does not vary at all, like an untrained finder's verdict, keeps its own scale.
    """
    raised = variance + 0.3 * np.median(variance) + 1e-4 * variance.mean() + 1e-12
    return np.where(variance > 0, raised, 1)


def within_class(features: Array, labels: Array) -> tuple[dict[int, Array], Array]:
    """Each class's mean, and each film's difference from its class's, in float64."""
    residuals = features.astype(np.float64)
    means = {}
    for label in np.unique(labels).tolist():
        means[label] = residuals[labels == label].mean(0)
        residuals[labels == label] -= means[label]
    return means, residuals


def summarise(features: Array, labels: Array, patients: Array, rank: int) -> FeatureSummary:
    """Class means, variances and the `rank` leading directions of (films, features)."""
    means, residuals = within_class(features, labels)
    return FeatureSummary(
        **dict(spread_of(residuals, patients, rank)),
        classes={
            label: FeatureMean(
                films=int((labels == label).sum()),
                patients=len(np.unique(patients[labels == label])),
                mean=mean.astype(np.float32),
            )
            for label, mean in means.items()
        },
    )


def spread_of(residuals: Array, patients: Array, rank: int) -> Spread:
    """Directions are ranked with every feature on one scale."""
    variance = np.square(residuals).mean(0)
    scale = np.sqrt(floored(variance))
    directions = _leading_directions(residuals / (scale * np.sqrt(len(residuals))), rank) * scale
    return Spread(
        films=len(residuals),
        patients=len(np.unique(patients)),
        variance=variance.astype(np.float32),
        directions=directions.astype(np.float32),
    )


def _leading_directions(rows: Array, rank: int) -> Array:
    """The best `rank` rows D for which D.T @ D approximates rows.T @ rows."""
    if rank == 0:
        return rows[:0]
    if len(rows) <= rows.shape[1]:
        return np.asarray(np.linalg.eigh(rows @ rows.T)[1][:, ::-1][:, :rank].T @ rows)
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return np.asarray((vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :rank].T)


def own_variance(summary: Spread) -> Array:
    """The part of each feature's variance that the directions do not carry."""
    carried = np.square(summary.directions.astype(np.float64)).sum(0)
    return np.asarray((summary.variance - carried).clip(0))


def class_table(summaries: Sequence[FeatureSummary], classes: int) -> tuple[Array, Array]:
    """Film counts (sites, classes) and means (sites, classes, features); zero where absent."""
    counts = np.zeros((len(summaries), classes))
    means = np.zeros((*counts.shape, len(summaries[0].variance)))
    for site, summary in enumerate(summaries):
        for label, cell in summary.classes.items():
            counts[site, label], means[site, label] = cell.films, cell.mean
    return counts, means


def pool(summaries: Sequence[FeatureSummary], classes: int) -> Reference:
    """The class means and within-class variance of all the sites' films together."""
    counts, means = class_table(summaries, classes)
    class_means = np.einsum("sc,scf->cf", counts, means) / counts.sum(0).clip(1)[:, None]
    spread = np.einsum("sc,scf->f", counts, np.square(means - class_means))
    within = sum(summary.films * summary.variance.astype(np.float64) for summary in summaries)
    return Reference(class_means=class_means, variance=floored((spread + within) / counts.sum()))


def shared_reference(summaries: Sequence[FeatureSummary], classes: int, centre: Array) -> Reference:
    """Separate class effects from site effects, by least squares on the sites' class means.

    Where the two coincide, as at the only site with some class, the difference from `centre`
    goes to the class. Such a site is thus never centred on its own mean.
    """
    counts, means = class_table(summaries, classes)
    scales = np.sqrt([floored(summary.variance.astype(np.float64)) for summary in summaries])
    site, label = np.nonzero(counts)
    root = np.sqrt(counts[site, label])[:, None]
    design = root * np.hstack([np.eye(len(summaries))[site], np.eye(classes)[label]])
    observed = root * (means[site, label] - centre) / scales[site]
    reluctance = np.concatenate([1e-6 * counts.sum(1), np.full(classes, 1e-12)])
    effects = np.linalg.solve(design.T @ design + np.diag(reluctance), design.T @ observed)
    return Reference(class_means=effects[-classes:], variance=np.ones_like(centre))


def match_labelled(summary: FeatureSummary, reference: Reference) -> tuple[Array, Array]:
    """The (mean, scale) that lay a site's classes over the reference's."""
    counts, means = class_table([summary], len(reference.class_means))
    mix = counts[0] / counts.sum()
    scale = np.sqrt(floored(summary.variance.astype(np.float64)) / reference.variance)
    return mix @ means[0] - scale * (mix @ reference.class_means), scale


def match_unlabelled(
    features: Array, reference: Reference, prevalence: Array
) -> tuple[Array, Array]:
    """The (mean, scale) that lay a site's films over the reference mixed to `prevalence`."""
    centre = prevalence @ reference.class_means
    between = prevalence @ np.square(reference.class_means - centre)
    scale = np.sqrt(floored(features.var(0, np.float64)) / (reference.variance + between))
    return features.mean(0, np.float64) - scale * centre, scale
