"""A whole federation on one machine or Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from fedcxr.config.run import Config, Simulation
from fedcxr.errors import ConfigError, FedcxrError
from fedcxr.experiments.grid import LocalGrid, SimulatedGrid
from fedcxr.experiments.ray_cluster import ray_cluster
from fedcxr.machine import cores
from fedcxr_server.app import server_app
from fedcxr_server.federation import Observer
from fedcxr_server.link import SitesFailed
from fedcxr_server.roster import Roster
from fedcxr_server.run_folder import RunFolder

_MAX_WORKERS = 8  # Each holds its own copy of torch.


def fit_to_machine(config: Config) -> Config:
    """Threads do not follow the number of workers, since they alone change a result's rounding."""
    sites, chosen = len(config.sites), config.simulation
    threads = chosen.threads or max(1, cores() // min(sites, _MAX_WORKERS))
    affordable = min(max(1, cores() // threads), _MAX_WORKERS)
    workers = min(sites, affordable if chosen.workers is None else chosen.workers)
    return config.model_copy(update={"simulation": Simulation(workers=workers, threads=threads)})


def require_data(config: Config) -> None:
    for name, site in config.sites.items():
        if site.data is None:
            raise ConfigError(f"`sites.{name}.data` is required: a table, or a folder of films.")
        if not site.data.exists():
            raise ConfigError(
                f"`sites.{name}.data`: {site.data} does not exist. "
                "Paths are relative to the config file."
            )


def share_out(config: Config, workers: int) -> list[list[str]]:
    """Deal the sites, the largest first, each to the worker with the fewest films.

    A small site trains for as many steps as a large one, so no worker gets over its share of sites.
    """
    sizes = {name: _rough_size(site.data) for name, site in config.sites.items() if site.data}
    shares: list[list[str]] = [[] for _ in range(workers)]
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        with_room = (share for share in shares if len(share) < len(sizes) / workers)
        min(with_room, key=lambda share: sum(sizes[site] for site in share)).append(name)
    return shares


def _rough_size(data: Path) -> int:
    """About the number of films, without reading any."""
    if data.is_dir():
        return 1 + sum(len(files) for _, _, files in os.walk(data))
    with data.open("rb") as table:
        return 1 + sum(1 for _ in table)


@contextmanager
def open_grid(folder: RunFolder, ray_address: str | None) -> Iterator[SimulatedGrid]:
    config = folder.config
    workers, threads = config.simulation.workers, config.simulation.threads
    assert workers is not None and threads is not None
    if workers == 0:
        yield LocalGrid(config, folder.path, threads)
        return
    with ray_cluster(ray_address, workers):
        from fedcxr.experiments.ray_grid import RayGrid
        from fedcxr.experiments.ray_workers import free_cpus

        shares = share_out(config, min(workers, free_cpus()))
        with closing(RayGrid(config, folder.path, shares, threads)) as grid:
            yield grid


def run_simulation(
    folder: RunFolder, observe: Observer, ray_address: str | None, roster: Roster | None = None
) -> dict[str, Any]:
    """`folder.config` must have been through `fit_to_machine`. Returns the run's summary."""
    with open_grid(folder, ray_address) as grid:
        try:
            grid.serve(server_app(folder, observe, roster))
        except SitesFailed as failure:
            lines = (
                f"Site {site} {reason}. {grid.causes.get(site, '')}".strip()
                for site, reason in failure.reasons.items()
            )
            raise FedcxrError("\n".join(lines)) from None
    summary = folder.summary()
    assert summary is not None
    return summary
