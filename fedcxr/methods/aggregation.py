"""From the sites' updates to the next weights: FedAvg, and FedAdam (Reddi et al. 2021)."""

from collections.abc import Collection, Sequence

import numpy as np
from pydantic import Field

from fedcxr.config.methods import Aggregation
from fedcxr.records import Record, Tensors

_BETA_1, _BETA_2, _ADAPTIVITY = 0.9, 0.99, 1e-6
_UNIT = 2.0**-38
MAX_CHANGE = 2.0**24
"""The largest value that a RunningSum takes."""


class ServerMoments(Record):
    steps: int = 0
    first: Tensors = Field(default_factory=dict)
    second: Tensors = Field(default_factory=dict)


def weighted_sum(terms: Sequence[Tensors], weights: Sequence[float]) -> Tensors:
    total = {name: np.zeros_like(array) for name, array in terms[0].items()}
    for tensors, weight in zip(terms, weights, strict=True):
        for name, array in tensors.items():
            total[name] += np.float32(weight) * array
    return total


class RunningSum:
    """A weighted sum in fixed point, so that it does not depend on who answered first.

    The weights may add up to at most 1.
    """

    def __init__(self) -> None:
        self._totals: Tensors = {}

    def add(self, tensors: Tensors, weight: float) -> None:
        for name, array in tensors.items():
            units = np.rint(np.multiply(array, weight / _UNIT, dtype=np.float64)).astype(np.int64)
            self._totals[name] = units + self._totals.get(name, 0)

    def over(self, divisor: float) -> Tensors:
        factor = _UNIT / divisor
        return {name: np.asarray(sum * factor, np.float32) for name, sum in self._totals.items()}


def server_step(
    weights: Tensors,
    change: Tensors,
    moments: ServerMoments,
    settings: Aggregation,
    *,
    parameters: Collection[str],
    schedule: float,
) -> tuple[Tensors, ServerMoments]:
    """Apply the sites' mean `change`.

    Tensors other than `parameters` are only ever averaged: momentum or a long step could make a
    BatchNorm variance negative.
    """
    steps = dict(change)
    first, second, count = {}, {}, moments.steps + 1
    for name in parameters:
        if settings.method == "fedadam":
            first[name] = _BETA_1 * moments.first.get(name, 0) + (1 - _BETA_1) * change[name]
            second[name] = _BETA_2 * moments.second.get(name, 0) + (1 - _BETA_2) * change[name] ** 2
            size = np.sqrt(second[name] / (1 - _BETA_2**count)) + _ADAPTIVITY
            steps[name] = schedule * first[name] / (1 - _BETA_1**count) / size
        steps[name] = settings.server_learning_rate * steps[name]
    moved = {name: np.asarray(weights[name] + step) for name, step in steps.items()}
    return weights | moved, ServerMoments(steps=count, first=first, second=second)
