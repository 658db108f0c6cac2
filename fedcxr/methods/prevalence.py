"""Probabilities that agree with how common each class is at a site."""

import numpy as np

from fedcxr.records import Array


def log_softmax(logits: Array) -> Array:
    logits = logits.astype(np.float64)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def prevalence_offset(logits: Array, prevalence: Array) -> Array:
    """What to add to (films, classes) logits so that the mean probabilities equal `prevalence`."""
    target = log_softmax(np.log(prevalence.clip(1e-6)))
    offset = np.zeros_like(target)
    for _ in range(1000):
        mean = np.logaddexp.reduce(log_softmax(logits + offset), axis=0) - np.log(len(logits))
        offset += target - mean
        if np.abs(target - mean).max() < 1e-6:
            break
    return offset
