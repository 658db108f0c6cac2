"""Simulated sites in a bounded pool of Ray actors."""

import fedcxr.offline  # noqa: F401

# isort: split
import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import ray
from flwr.app import Error, Message

from fedcxr.config.run import Config
from fedcxr.experiments.grid import SimulatedGrid
from fedcxr.experiments.ray_workers import Arrivals, actor_class, is_alive
from fedcxr.experiments.worker import Outcome, Worker

logger = logging.getLogger(__name__)

_WAIT_SECONDS = 0.2
_IN_FLIGHT = 2  # for each worker: the request that it is answering, and its next


class RayGrid(SimulatedGrid):
    """A site stays with one worker, which keeps its data loaded, until that worker is lost."""

    def __init__(self, config: Config, run: Path, shares: list[list[str]], threads: int) -> None:
        """`shares` lists each worker's sites."""
        super().__init__(config)
        self._hire = partial(actor_class(Worker, len(shares)).remote, config, run, threads)
        self._workers: dict[str, Any] = {}
        for sites in shares:
            self._workers |= dict.fromkeys(sites, self._hire())
        self._arrivals = Arrivals(set(self._workers.values()))
        # Ray copies a request for each site, so most wait here, where they share their arrays.
        self._waiting: list[tuple[str, Message]] = []
        self._pending: dict[Any, tuple[Any, Message]] = {}  # future -> worker, request

    def close(self) -> None:
        for worker in set(self._workers.values()):
            ray.kill(worker)

    def _send(self, site: str, message: Message) -> None:
        self._waiting.append((site, message))

    def _receive(self, message_ids: Iterable[str]) -> list[Outcome]:
        """Waits a moment for a reply, so that polling costs nothing."""
        self._arrivals.check()
        self._dispatch()
        asked = set(message_ids)
        futures = [f for f, (_, sent) in self._pending.items() if sent.metadata.message_id in asked]
        ready, _ = ray.wait(futures, timeout=_WAIT_SECONDS)
        return [self._outcome(future, *self._pending.pop(future)) for future in ready]

    def _dispatch(self) -> None:
        busy = Counter(worker for worker, _ in self._pending.values())
        waiting, self._waiting = self._waiting, []
        for site, message in waiting:
            if busy[worker := self._workers[site]] < _IN_FLIGHT:
                busy[worker] += 1
                self._pending[worker.answer.remote(site, message)] = worker, message
            else:
                self._waiting.append((site, message))

    def _outcome(self, future: Any, worker: Any, request: Message) -> Outcome:
        try:
            outcome: Outcome = ray.get(future)
        except ray.exceptions.RayError as error:
            self._move_sites_off(worker)
            cause = f"Its worker was lost; --resume continues the run. Ray says: {error}"
            return Message(Error(0), reply_to=request), cause
        return outcome

    def _move_sites_off(self, lost: Any) -> None:
        """The server then has them join again, and their state is in the run's folder."""
        if lost not in (workers := list(dict.fromkeys(self._workers.values()))):
            return
        # Others may have gone with the same node, and a site can be moved only so often.
        alive = [worker for worker in workers if worker is not lost and is_alive(worker)]
        for worker in set(workers).difference(alive):
            ray.kill(worker)
        sites = [site for site, worker in self._workers.items() if worker not in alive]
        loads = Counter(worker for worker in self._workers.values() if worker in alive)
        where = "the other workers" if loads else "a new one, as soon as Ray has a free CPU"
        logger.warning("A Ray worker was lost. Moving %s to %s.", ", ".join(sites), where)
        loads = loads or Counter([self._hire()])
        for site in sites:
            self._workers[site] = worker = min(loads, key=loads.__getitem__)
            loads[worker] += 1
