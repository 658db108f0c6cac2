"""A stored model's probabilities for new films."""

import numpy as np

from fedcxr.bundle import Bundle, Profile
from fedcxr.methods.prevalence import log_softmax
from fedcxr.records import Array
from fedcxr_site.data.loading import Films
from fedcxr_site.runner import Runner


def open_model(bundle: Bundle, profile: Profile | None) -> Runner:
    runner = Runner(bundle.architecture, len(bundle.task.classes))
    runner.network.load(bundle.weights | (profile.tensors if profile else {}))
    return runner


def probabilities(runner: Runner, films: Films) -> Array:
    """(films, classes)"""
    pooled = runner.pooled(films.images, np.arange(len(films.names)))
    return np.asarray(np.exp(log_softmax(runner.logits(pooled))))
