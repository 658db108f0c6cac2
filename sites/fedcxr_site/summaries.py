"""Feature statistics that keep within a site's policy."""

import numpy as np
from torch import Tensor

from fedcxr.aggregates import FeatureSummary, MeanEmbedding, Spread
from fedcxr.config.policy import Policy
from fedcxr.methods.standardisation import spread_of, summarise
from fedcxr.records import Array
from fedcxr_site.augmentation import change_exposure, change_pose
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.runner import Runner

_NUISANCE_FILMS = 256


def gaussian_summary(
    features: Array, labels: Array, patients: Array, policy: Policy, *, directions: bool
) -> FeatureSummary | None:
    """Classes with too few patients are left out of every part of it."""
    large = [
        label
        for label in np.unique(labels)
        if len(np.unique(patients[labels == label])) >= policy.min_patients
    ]
    if not large:
        return None
    kept = np.isin(labels, large)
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

    def augment(images: Tensor) -> Tensor:
        return change_exposure(change_pose(images, 1, random), 1, random)

    moved = runner.pooled(data.images, rows[chosen], augment).astype(np.float64) - pooled[chosen]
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
