"""A real run, in this process, whose sites hold the films that a study hands them."""

import fedcxr.offline  # noqa: F401

# isort: split
import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from flwr.app import Context, Message, RecordDict

from fedcxr.bundle import Bundle, file_name
from fedcxr.config.run import Config, Simulation, Site
from fedcxr.errors import FedcxrError
from fedcxr.experiments.grid import SimulatedGrid
from fedcxr.experiments.studies.cohorts import unlabelled
from fedcxr.experiments.worker import Outcome
from fedcxr.protocol import Join, Reply
from fedcxr.records import Tensors
from fedcxr_server.app import server_app
from fedcxr_server.run_folder import RunFolder, open_run
from fedcxr_server.state import Start
from fedcxr_site import site
from fedcxr_site.app import client_app
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.participant import Participant


def with_sites(config: Config, sites: Mapping[str, Site], seed: int, threads: int) -> Config:
    alone = Simulation(workers=0, threads=threads)
    return config.model_copy(update={"sites": dict(sites), "seed": seed, "simulation": alone})


def run_on(
    path: Path, config: Config, films: Mapping[str, SiteData], start: Tensors | None = None
) -> Bundle:
    """Begin, continue or just open the run in `path`. `start` replaces its first weights."""
    if RunFolder(path, config).summary() is None:
        with open_run(path, config, resume=None) as folder:
            grid = _Grid(config, path, films)
            try:
                grid.serve(server_app(_Folder(folder, start), lambda phase, state: None))
            except FedcxrError as error:
                causes = (f"{name}: {cause}" for name, cause in grid.causes.items())
                raise FedcxrError("\n".join([f"In the run {path}: {error}", *causes])) from None
    # A study has hundreds of runs, and a finished one's checkpoints are ten times its model.
    shutil.rmtree(path / "checkpoint", ignore_errors=True)
    for state in path.glob("sites/*/state.safetensors"):
        state.unlink()
    return Bundle.load(path)


class _Folder(RunFolder):
    def __init__(self, opened: RunFolder, weights: Tensors | None) -> None:
        super().__init__(opened.path, opened.config)
        self._weights = weights

    def start(self) -> Start:
        start = super().start()
        return start.replace(weights=self._weights or start.weights)


class _Site(site.Site):
    def __init__(
        self, config: Config, name: str, run: Path, data: SiteData, report: Callable[[str], None]
    ) -> None:
        super().__init__(
            config.sites[name],
            config.policy,
            folder=run / "sites" / file_name(name),
            results=run,
            threads=config.simulation.threads or 1,
            report=report,
        )
        self._data = unlabelled(data) if config.sites[name].labels == "none" else data

    def _join(self, request: Join) -> Reply:
        data = self._without_forbidden_columns(request, self._data)
        self._participant = Participant(request, data, self._policy, self._folder)
        return self._participant.joined()


class _Grid(SimulatedGrid):
    def __init__(self, config: Config, run: Path, films: Mapping[str, SiteData]) -> None:
        super().__init__(config)
        self._apps = {
            name: client_app(
                _Site(config, name, run, films[name], partial(self.causes.__setitem__, name))
            )
            for name in config.sites
        }
        self._replies: dict[str, Message] = {}

    def _send(self, site: str, message: Message) -> None:
        metadata = message.metadata
        context = Context(metadata.run_id, metadata.dst_node_id, {}, RecordDict(), {})
        self._replies[metadata.message_id] = self._apps[site](message, context)

    def _receive(self, message_ids: Iterable[str]) -> list[Outcome]:
        return [(self._replies.pop(message_id), None) for message_id in message_ids]
