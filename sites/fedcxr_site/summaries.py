"""Feature statistics that keep within a site's policy."""

import numpy as np

from fedcxr.aggregates import FeatureSummary, MeanEmbedding
from fedcxr.config.policy import Policy
from fedcxr.methods.standardisation import summarise
from fedcxr.records import Array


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


def mean_embeddings(embedded: Array, labels: Array, patients: Array) -> dict[int, MeanEmbedding]:
    return {
        label: MeanEmbedding(
            films=int((labels == label).sum()),
            patients=len(np.unique(patients[labels == label])),
            mean=embedded[labels == label].mean(0),
        )
        for label in np.unique(labels).tolist()
    }
