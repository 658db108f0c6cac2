"""Ray actors that each take a CPU, and an even share of any GPUs."""

import fedcxr.offline  # noqa: F401

# isort: split
import math
import time
from collections.abc import Iterable
from typing import Any

import ray

from fedcxr.errors import FedcxrError

_START_SECONDS = 300


def free_cpus() -> int:
    if free := int(ray.available_resources().get("CPU", 0)):
        return free
    raise FedcxrError("The Ray cluster has no free CPU. Wait for its other jobs, or add a node.")


def actor_class(kind: type, workers: int) -> Any:
    """For one of so many `workers`. Ray cannot split a share across two cards."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    share = 1000 // math.ceil(workers / gpus) / 1000 if gpus else 0
    return ray.remote(kind).options(num_cpus=1, num_gpus=share)


class Arrivals:
    """Watches new workers start. Ray would wait in silence for ever for room for one."""

    def __init__(self, workers: Iterable[Any]) -> None:
        self._awaited = [worker.__ray_ready__.remote() for worker in workers]
        self._deadline = time.monotonic() + _START_SECONDS

    def check(self, wait: bool = False) -> None:
        if not self._awaited:
            return
        timeout = max(0, self._deadline - time.monotonic()) if wait else 0
        _, self._awaited = ray.wait(self._awaited, num_returns=len(self._awaited), timeout=timeout)
        if self._awaited and time.monotonic() >= self._deadline:
            raise FedcxrError(
                f"After {_START_SECONDS} s, Ray has no room for {len(self._awaited)} of the "
                "workers. Each needs a free CPU and, if the cluster has GPUs, a share of a free "
                "GPU on the same node. Lower `simulation.workers`, or wait for other jobs to end."
            )


def is_alive(worker: Any) -> bool:
    """It answers once it has finished what it was asked before."""
    try:
        return bool(ray.get(worker.__ray_ready__.remote(), timeout=_START_SECONDS))
    except ray.exceptions.RayError as error:
        return isinstance(error, ray.exceptions.GetTimeoutError)
