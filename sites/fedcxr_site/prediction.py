"""A stored model's probabilities for new films."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from fedcxr.bundle import Bundle, Profile
from fedcxr.methods.prevalence import log_softmax
from fedcxr.records import Array
from fedcxr_site.data.loading import Films
from fedcxr_site.runner import Runner

_MAX_LANES = 8  # Each holds a batch's feature maps.


def open_model(bundle: Bundle, profile: Profile | None) -> Runner:
    runner = Runner(bundle.architecture, len(bundle.task.classes))
    runner.network.load(bundle.weights | (profile.tensors if profile else {}))
    return runner


def probabilities(runner: Runner, films: Films) -> Array:
    """(films, classes)"""
    return np.asarray(np.exp(log_softmax(runner.logits(_pooled(runner, films)))))


def _pooled(runner: Runner, films: Films) -> Array:
    """On a CPU, each core takes batches of its own: sharing one, they would wait at every layer."""
    rows, threads = np.arange(len(films.names)), torch.get_num_threads()
    if runner.device.type != "cpu" or runner.network.architecture.volume:
        return runner.pooled(films.images, rows)
    batches = np.split(rows, range(runner.batch_size, len(rows), runner.batch_size))
    lanes = min(threads, _MAX_LANES)
    torch.set_num_threads(threads // lanes)
    try:
        with ThreadPoolExecutor(lanes) as pool:
            return np.concatenate(list(pool.map(partial(runner.pooled, films.images), batches)))
    finally:
        torch.set_num_threads(threads)
