"""A site's pooled features, encoded once for each encoder."""

import hashlib

import numpy as np

from fedcxr.models.network import CLASSIFIER
from fedcxr.records import Array, Tensors
from fedcxr_site.data.dataset import SiteData, SplitName
from fedcxr_site.runner import Runner


class Features:
    """Keeps each split's under the run's first encoder, and under the latest other one."""

    def __init__(self, runner: Runner, data: SiteData, start: Tensors) -> None:
        self._runner, self._data, self._start = runner, data, _encoder_digest(start)
        self._kept: dict[tuple[SplitName, bool], tuple[bytes, Array]] = {}

    def under(self, weights: Tensors, split: SplitName) -> Array:
        """(films, features). It leaves `weights` loaded in the runner."""
        self._runner.network.load(weights)
        if not len(rows := self._data.rows(split)):
            return np.empty((0, len(weights["feature_mean"])), np.float32)
        digest = _encoder_digest(weights)
        key = split, digest == self._start
        if key not in self._kept or self._kept[key][0] != digest:
            self._kept[key] = digest, self._runner.pooled(self._data.images, rows)
        return self._kept[key][1]


def _encoder_digest(weights: Tensors) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(weights):
        if name.partition(".")[0] not in CLASSIFIER:
            digest.update(weights[name].tobytes())
    return digest.digest()
