"""Letting a site without labels train on the model's surest guesses about its own films."""

import numpy as np

from fedcxr.aggregates import UNLABELLED
from fedcxr.methods.prevalence import log_softmax, prevalence_offset
from fedcxr.records import Array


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
