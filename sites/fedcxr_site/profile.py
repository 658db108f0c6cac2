"""Fitting the shared model to one hospital."""

import numpy as np

from fedcxr.methods import standardisation
from fedcxr.methods.prevalence import prevalence_offset
from fedcxr.methods.standardisation import Reference
from fedcxr.records import Array, Tensors


def _frame(mean: Array, scale: Array) -> Tensors:
    return {"feature_mean": mean.astype(np.float32), "feature_scale": scale.astype(np.float32)}


def standardise_labelled(pooled: Array, labels: Array, reference: Reference) -> Tensors:
    summary = standardisation.summarise(pooled, labels, np.arange(len(labels)), rank=0)
    return _frame(*standardisation.match_labelled(summary, reference))


def standardise_unlabelled(pooled: Array, prevalence: Array, reference: Reference) -> Tensors:
    return _frame(*standardisation.match_unlabelled(pooled, reference, prevalence))


def fit_offset(logits: Array, prevalence: Array, *, stated: bool) -> Tensors:
    """A site that has merely never seen a class is left able to predict it."""
    if not stated and not prevalence.all():
        return {}
    return {"logit_offset": prevalence_offset(logits, prevalence).astype(np.float32)}
