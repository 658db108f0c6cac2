"""Simulated sites in a bounded pool of Ray actors."""

import fedcxr.offline  # noqa: F401

# isort: split
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ray
from flwr.app import Error, Message

from fedcxr.config.run import Config
from fedcxr.errors import FedcxrError
from fedcxr.experiments.grid import SimulatedGrid
from fedcxr.experiments.worker import Outcome, Worker

_WAIT_SECONDS = 0.2


class RayGrid(SimulatedGrid):
    """A site stays with one worker, which keeps its data loaded."""

    def __init__(self, config: Config, run: Path, shares: list[list[str]], threads: int) -> None:
        """`shares` lists each worker's sites."""
        super().__init__(config)
        actor = ray.remote(Worker).options(num_cpus=1, num_gpus=_gpu_share(len(shares)))
        self._workers: dict[str, Any] = {}
        for sites in shares:
            self._workers |= dict.fromkeys(sites, actor.remote(config, sites, run, threads))
        self._pending: dict[str, tuple[Message, Any]] = {}

    def close(self) -> None:
        for worker in set(self._workers.values()):
            ray.kill(worker)

    def _send(self, site: str, message: Message) -> None:
        future = self._workers[site].answer.remote(site, message)
        self._pending[message.metadata.message_id] = message, future

    def _receive(self, message_ids: Iterable[str]) -> list[Outcome]:
        """Waits a moment for a reply, so that polling costs nothing."""
        ids = {self._pending[message_id][1]: message_id for message_id in message_ids}
        ready, _ = ray.wait(list(ids), timeout=_WAIT_SECONDS)
        return [_outcome(*self._pending.pop(ids[future])) for future in ready]


def free_cpus() -> int:
    if free := int(ray.available_resources().get("CPU", 0)):
        return free
    raise FedcxrError("The Ray cluster has no free CPU. Wait for its other jobs, or add a node.")


def _outcome(request: Message, future: Any) -> Outcome:
    try:
        outcome: Outcome = ray.get(future)
    except ray.exceptions.RayError as error:
        cause = f"Its worker was lost; --resume continues the run. Ray says: {error}"
        return Message(Error(0), reply_to=request), cause
    return outcome


def _gpu_share(workers: int) -> float:
    """Workers share the GPUs evenly. Ray cannot split a share across two cards."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    return 1000 // math.ceil(workers / gpus) / 1000 if gpus else 0
