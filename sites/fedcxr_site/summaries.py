"""Feature statistics that keep within a site's policy."""

from functools import partial

import numpy as np

from fedcxr.aggregates import FeatureSummary, MeanEmbedding, Spread
from fedcxr.config.policy import Policy
from fedcxr.methods.standardisation import spread_of, summarise
from fedcxr.records import Array
from fedcxr_site.augmentation import augment
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.runner import Runner

_NUISANCE_FILMS = 256
_PANEL_PATIENTS = 128


def in_large_classes(labels: Array, patients: Array, policy: Policy) -> Array:
    """Which films are of a class that has enough patients to be described."""
    sizes = {label: len(np.unique(patients[labels == label])) for label in np.unique(labels)}
    return np.isin(labels, [label for label in sizes if sizes[label] >= policy.min_patients])


def panel(data: SiteData, policy: Policy, seed: int) -> Array:
    """The training films that every round's statistics are of.

    Two means that differ by a few patients would describe those, so the panel never changes, and
    holds either all of a class or at least the minimum fewer.
    """
    random, training, rows = np.random.default_rng(seed), data.rows("train"), []
    classes = np.unique(data.labels[training])
    size = max(_PANEL_PATIENTS // len(classes), policy.min_patients)
    for label in classes:
        members = training[data.labels[training] == label]
        patients = random.permutation(np.unique(data.patients[members]))
        chosen = patients[:size] if len(patients) >= size + policy.min_patients else patients
        rows.append(members[np.isin(data.patients[members], chosen)])
    return np.concatenate(rows)


def gaussian_summary(
    features: Array, labels: Array, patients: Array, policy: Policy, *, directions: bool
) -> FeatureSummary | None:
    """Classes with too few patients are left out of every part of it."""
    kept = in_large_classes(labels, patients, policy)
    if not kept.any():
        return None
    rank = policy.directions_allowed(len(np.unique(patients[kept]))) if directions else 0
    return summarise(features[kept], labels[kept], patients[kept], rank)


def nuisance_spread(
    runner: Runner,
    data: SiteData,
    rows: Array,
    pooled: Array,
    policy: Policy,
    random: np.random.Generator,
) -> Spread:
    """How the `pooled` features of `rows` move under augmentation, which changes no diagnosis."""
    one_each = np.unique(data.patients[rows], return_index=True)[1]
    chosen = random.permutation(one_each)[: max(_NUISANCE_FILMS, policy.min_patients)]
    change = partial(augment, strength=1, random=random)
    moved = runner.pooled(data.images, rows[chosen], change).astype(np.float64) - pooled[chosen]
    return spread_of(moved - moved.mean(0), chosen, policy.directions_allowed(len(chosen)))


def mean_embeddings(embedded: Array, labels: Array, patients: Array) -> dict[int, MeanEmbedding]:
    return {
        label: MeanEmbedding(
            films=int((labels == label).sum()),
            patients=len(np.unique(patients[labels == label])),
            mean=embedded[labels == label].mean(0),
        )
        for label in np.unique(labels).tolist()
    }
