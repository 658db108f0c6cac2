"""A comparison's job: one or more real runs in a row, and the last model's test predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedcxr.bundle import Profile, profile_path
from fedcxr.config.run import Config, Site
from fedcxr.experiments.studies.cohorts import pool, select
from fedcxr.experiments.studies.runs import run_on, with_sites
from fedcxr.experiments.studies.workbench import Cohort, Workbench
from fedcxr.records import Array, Tensors
from fedcxr_site.data.loading import Films
from fedcxr_site.prediction import open_model, probabilities

_POOL = "pooled"


@dataclass(frozen=True)
class Stage:
    """A run of these sites, or if `pooled` of one site that holds all their films."""

    config: Config
    sites: Sequence[str]
    pooled: bool = False


@dataclass(frozen=True)
class Entrant:
    """Each stage starts from the model of the one before. The result is by test site."""

    key: str
    folder: Path  # within the study's
    seed: int
    stages: Sequence[Stage]
    cohorts: Mapping[str, Cohort]
    tests: Mapping[str, Array]

    def run(self, bench: Workbench) -> Tensors:
        weights = None
        for number, stage in enumerate(self.stages, 1):
            path = bench.folder.path / self.folder
            path = path / f"stage-{number}" if len(self.stages) > 1 else path
            films = {name: bench.films(self.cohorts[name], stage.config) for name in stage.sites}
            if stage.pooled:
                films, sites = {_POOL: pool(list(films.values()))}, {_POOL: Site()}
            else:
                sites = {name: stage.config.sites[name] for name in stage.sites}
            config = with_sites(stage.config, sites, self.seed, bench.threads)
            bundle = run_on(path, config, films, weights)
            weights = bundle.weights

        predictions = {}
        for name, rows in self.tests.items():
            # Where it did not train, a model is used as it stood at its one site, if it had one.
            owner = name if name in sites else next(iter(sites)) if len(sites) == 1 else None
            profile = Profile.load(profile_path(path, owner)) if owner else None
            test = select(bench.films(self.cohorts[name], config), rows)
            runner = open_model(bundle, profile)
            predictions[name] = probabilities(runner, Films(test.names, test.images, ()))
        return predictions
