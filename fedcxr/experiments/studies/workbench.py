"""Doing a study's jobs, in this process or in a pool of Ray actors, with the same results."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from threadpoolctl import threadpool_limits

from fedcxr.config.run import Config, Simulation
from fedcxr.errors import DataError, FedcxrError
from fedcxr.experiments.ray_cluster import ray_cluster
from fedcxr.experiments.studies.cohorts import arranged_like, load_site
from fedcxr.experiments.studies.folder import StudyFolder
from fedcxr.machine import cores
from fedcxr.records import Tensors
from fedcxr_site.data.dataset import SiteData

_MAX_DEFAULT_WORKERS = 8  # Each holds its own copy of torch.

Kept = TypeVar("Kept")
Observer = Callable[[str, int, int], None]
"""Told a stage's name, how many of its jobs are done, and how many it has."""


@dataclass(frozen=True)
class Cohort:
    """What a worker needs to load a site's films just as the study first found them."""

    name: str
    config: Config
    fingerprint: str

    @classmethod
    def load(cls, name: str, config: Config) -> tuple[Self, SiteData]:
        data = load_site(config, name)
        return cls(name, config, data.fingerprint), data


class Job(Protocol):
    @property
    def key(self) -> str:
        """Names its result's file."""

    def run(self, bench: "Workbench") -> Tensors: ...


class Workbench:
    """A warm process, which keeps what its jobs have in common."""

    def __init__(self, folder: StudyFolder, threads: int, weights_cache: str) -> None:
        os.environ.setdefault("HF_HUB_CACHE", weights_cache)  # for a cluster's other nodes
        self.folder, self.threads = folder, threads
        self._kept: dict[Hashable, tuple[Hashable, Any]] = {}

    def do(self, job: Job) -> tuple[str, Tensors]:
        import torch

        torch.set_num_threads(self.threads)
        with threadpool_limits(self.threads):
            return job.key, job.run(self)

    def keep(self, place: Hashable, version: Hashable, make: Callable[[], Kept]) -> Kept:
        """Each place holds its latest version alone, which bounds the memory."""
        if place not in self._kept or self._kept[place][0] != version:
            self._kept[place] = version, make()
        kept: Kept = self._kept[place][1]
        return kept

    def films(self, cohort: Cohort, config: Config) -> SiteData:
        """The cohort's films, with pixels for the model of `config`."""
        name, shared = cohort.name, cohort.config
        pattern = self.keep(("films", name), cohort.fingerprint, lambda: load_site(shared, name))
        if pattern.fingerprint != cohort.fingerprint:
            raise DataError(f"The films of {name} changed during the study. Put them back.")
        if (reading := _reading(config)) == _reading(shared):
            return pattern
        other = shared.model_copy(update={"model": config.model})
        return self.keep(
            ("pixels", name),
            (cohort.fingerprint, reading),
            lambda: arranged_like(load_site(other, name), pattern),
        )


def _reading(config: Config) -> Hashable:
    return config.model.image_size, config.model.segmentation, config.model.volume


def check_models(configs: Iterable[Config]) -> None:
    """Meet a misspelt encoder now rather than hours in, and download each one's weights once."""
    from fedcxr_server.initial import build_start

    for config in {config.model: config for config in configs}.values():
        build_start(config)


def do_jobs(
    stages: dict[str, Sequence[Job]],
    folder: StudyFolder,
    machine: Simulation,
    ray_address: str | None,
    observe: Observer,
) -> None:
    """Do each job that has no result yet. A stage begins when the one before it is done."""
    left = {name: [job for job in jobs if not folder.has(job.key)] for name, jobs in stages.items()}
    if not (most := max(map(len, left.values()))):
        return
    with _workers(folder, machine, ray_address, most) as do:
        for name, jobs in stages.items():
            if jobs:
                observe(name, done := len(jobs) - len(left[name]), len(jobs))
            for key, tensors in do(left[name]):
                folder.save_result(key, tensors)
                observe(name, done := done + 1, len(jobs))


def local_workers(machine: Simulation) -> int:
    """How many a private Ray has, if there are jobs for them all."""
    if machine.workers is not None:
        return machine.workers
    return min(cores() // (machine.threads or 1), _MAX_DEFAULT_WORKERS) or 1


@contextmanager
def _workers(
    folder: StudyFolder, machine: Simulation, ray_address: str | None, most: int
) -> Iterator[Callable[[Sequence[Job]], Iterable[tuple[str, Tensors]]]]:
    from huggingface_hub.constants import HF_HUB_CACHE

    threads = machine.threads or 1  # It changes rounding, so it never follows from the machine.
    if machine.workers == 0:
        bench = Workbench(folder, threads, HF_HUB_CACHE)
        yield lambda jobs: map(bench.do, jobs)
        return
    local = min(local_workers(machine), most)
    with ray_cluster(ray_address, local), ExitStack() as cleanup:
        import ray

        from fedcxr.experiments.ray_workers import Arrivals, actor_class, free_cpus

        wanted = machine.workers or (free_cpus() // threads if ray_address else local)
        count = max(1, min(wanted, free_cpus(), most))
        actor = actor_class(Workbench, count)
        benches: list[Any] = [actor.remote(folder, threads, HF_HUB_CACHE) for _ in range(count)]
        for worker in benches:
            cleanup.callback(ray.kill, worker)
        Arrivals(benches).check(wait=True)
        pool = ray.util.ActorPool(benches)
        try:
            yield lambda jobs: pool.map_unordered(lambda one, job: one.do.remote(job), list(jobs))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), FedcxrError | OSError):
                raise cause from None
            if cause:
                raise
            raise FedcxrError(
                f"A worker was lost; --resume continues the study. Ray says: {error}"
            ) from None
