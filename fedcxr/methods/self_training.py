"""Letting a site without labels train on the model's surest guesses about its own films."""

import numpy as np

from fedcxr.aggregates import UNLABELLED
from fedcxr.methods.prevalence import log_softmax, prevalence_offset
from fedcxr.methods.standardisation import summarise
from fedcxr.methods.warm_start import warm_start
from fedcxr.records import Array

MAX_GUESSES = 2000
_REFITS, _SHRINKAGE, _FEWEST_GUESSES = 3, 5.0, 10


def guess_labels(logits: Array, prevalence: Array, confident: float) -> Array:
    """Label the `confident` share of each class's expected films; the rest are UNLABELLED.

    The stated prevalence sets each class's quota, so the guesses cannot drift to one class.
    """
    log_chances = log_softmax(logits + prevalence_offset(logits, prevalence))
    labels = np.full(len(logits), UNLABELLED)
    for label in np.argsort(prevalence, kind="stable"):
        free = np.flatnonzero(labels == UNLABELLED)
        quota = round(confident * prevalence[label] * len(logits))
        labels[free[np.argsort(-log_chances[free, label], kind="stable")[:quota]]] = label
    return labels


def guess_importance(labels: Array, class_mix: Array) -> Array:
    """Draws the guessed films in the federation's class mix, and the others never."""
    guessed = labels != UNLABELLED
    counts = np.bincount(labels[guessed], minlength=len(class_mix)).clip(1)
    return np.where(guessed, (class_mix / counts)[labels], 0)


def refit_classifier(
    features: Array, logits: Array, prevalence: Array, confident: float
) -> tuple[float, Array]:
    """A classifier for one site: `share * logits + features @ weight.T`, as (share, weight).

    Discriminant analysis on the surest guesses finds what they have in common on this site's
    scanner. It gets half the say, so that the `logits` it started from keep it from drifting.
    """
    spread, blended = _spread(logits), logits
    share, weight = 1.0, np.zeros((len(prevalence), features.shape[1]))
    for _ in range(_REFITS):
        labels = guess_labels(blended, prevalence, confident)
        guessed = np.flatnonzero(labels != UNLABELLED)
        if np.bincount(labels[guessed], minlength=len(prevalence)).min() < _FEWEST_GUESSES:
            break
        summary = summarise(features[guessed], labels[guessed], guessed, rank=len(guessed))
        fit = warm_start([summary], len(prevalence), _SHRINKAGE, per_site=False)
        found = fit.weight / fit.feature_scale
        found *= spread / _spread(features @ found.T)
        blended = logits + features @ found.T
        share = spread / _spread(blended)
        weight = share * found
    return share, weight


def _spread(logits: Array) -> float:
    return float(np.sqrt((logits - logits.mean(1, keepdims=True)).var(0).sum())) + 1e-12
