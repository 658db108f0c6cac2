"""The transfer study's jobs: encode films once, or train one model and test it on every cohort.

Probabilities are the model's own. No calibration or prevalence offset is fitted, since how far
calibration carries is what the study measures.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedcxr.bundle import Profile, profile_path
from fedcxr.config.prevalence import LIKE_OTHERS
from fedcxr.config.run import Config, Site
from fedcxr.experiments.studies.cohorts import select
from fedcxr.experiments.studies.design import Fold
from fedcxr.experiments.studies.runs import run_on, with_sites
from fedcxr.experiments.studies.workbench import Cohort, Workbench
from fedcxr.methods.prevalence import log_softmax
from fedcxr.methods.standardisation import spread_of
from fedcxr.methods.warm_start import warm_start
from fedcxr.randomness import derive_seed
from fedcxr.records import Array, Tensors
from fedcxr_server.initial import build_start
from fedcxr_site.augmentation import augment
from fedcxr_site.profile import standardise
from fedcxr_site.runner import Runner
from fedcxr_site.summaries import gaussian_summary


def is_frozen(config: Config) -> bool:
    return config.rounds == 0


def _runner(bench: Workbench, config: Config) -> Runner:
    return bench.keep(
        "runner", config.model, lambda: Runner(config.model, len(config.task.classes))
    )


@dataclass(frozen=True)
class Encode:
    """The features of some of a cohort's films, under a frozen encoder."""

    key: str
    config: Config
    cohort: Cohort
    rows: Array

    def run(self, bench: Workbench) -> Tensors:
        config, runner = self.config, _runner(bench, self.config)
        runner.network.load(bench.keep("start", config.model, lambda: build_start(config)).weights)
        images = bench.films(self.cohort, config).images
        features = {"rows": self.rows, "pooled": runner.pooled(images, self.rows)}
        if config.nuisance_directions:
            random = np.random.default_rng(derive_seed(config.seed, self.key))
            change = partial(augment, strength=1, random=random)
            features["augmented"] = runner.pooled(images, self.rows, change)
        return features


@dataclass(frozen=True)
class Trial:
    """One model. Its result has the probabilities for each cohort's test films, by name."""

    key: str
    config: Config
    seed: int
    cohorts: Mapping[str, Cohort]
    source: str
    fold: Fold
    tests: Mapping[str, Array]
    unlabelled: Mapping[str, Array]  # the films of each other cohort that it may adapt to
    encodings: Mapping[str, Sequence[str]]  # if frozen, the keys of each cohort's `Encode` jobs

    def run(self, bench: Workbench) -> Tensors:
        logits = self._closed_form(bench) if self.encodings else self._fine_tuned(bench)
        return {name: np.exp(log_softmax(values)) for name, values in logits.items()}

    def _closed_form(self, bench: Workbench) -> Tensors:
        """What a run with `rounds: 0` fits, from features that are already there."""
        config, rows, classes = self.config, self.fold.training, len(self.config.task.classes)
        data = bench.films(self.cohorts[self.source], self.cohorts[self.source].config)
        pooled, labels = self._features(bench, self.source, rows), data.labels[rows]
        patients, policy = data.patients[rows], config.policy
        summary = gaussian_summary(pooled, labels, patients, policy, directions=True)
        assert summary is not None
        if config.nuisance_directions:
            each = np.unique(patients, return_index=True)[1]
            moved = self._features(bench, self.source, rows[each], "augmented") - pooled[each]
            rank = policy.directions_allowed(len(each))
            summary = summary.replace(nuisance=spread_of(moved - moved.mean(0), each, rank))
        fit = warm_start([summary], classes, config.shrinkage, per_site=config.site_standardisation)
        logits = {}
        for name, test in self.tests.items():
            mean, scale = fit.feature_mean, fit.feature_scale
            if name in self.unlabelled and config.site_standardisation:
                seen = self._features(bench, name, self.unlabelled[name])
                frame = standardise(seen, np.empty(0), np.full(classes, 1 / classes), fit.reference)
                mean, scale = frame["feature_mean"], frame["feature_scale"]
            features = (self._features(bench, name, test) - mean) / scale
            logits[name] = features @ fit.weight.T + fit.bias
        return logits

    def _features(self, bench: Workbench, cohort: str, rows: Array, kind: str = "pooled") -> Array:
        def gather() -> Tensors:
            parts = [bench.folder.result(key) for key in self.encodings[cohort]]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        held = bench.keep(("features", cohort), self.encodings[cohort][0], gather)
        return np.asarray(held[kind][np.searchsorted(held["rows"], rows)])

    def _fine_tuned(self, bench: Workbench) -> Tensors:
        data = {name: bench.films(cohort, self.config) for name, cohort in self.cohorts.items()}
        parts = self.fold.training, self.fold.validation
        splits = np.repeat(["train", "validation"], [len(part) for part in parts])
        films = {self.source: select(data[self.source], np.concatenate(parts), splits)}
        sites = {self.source: Site()}
        for name, rows in self.unlabelled.items():
            films[name] = select(data[name], rows, np.full(len(rows), "train"))
            sites[name] = Site.model_validate({"labels": "none", "prevalence": LIKE_OTHERS})
        path = bench.folder.checkpoint / self.key
        shutil.rmtree(discarded := path.with_suffix(".done"), ignore_errors=True)
        bundle = run_on(path, with_sites(self.config, sites, self.seed, bench.threads), films)
        runner, logits = _runner(bench, self.config), {}
        for name, test in self.tests.items():
            own = Profile.load(profile_path(path, name if name in sites else self.source)).tensors
            kept = {key: tensor for key, tensor in own.items() if key != "logit_offset"}
            runner.network.load(bundle.weights | kept)
            logits[name] = runner.logits(runner.pooled(data[name].images, test))
        shutil.rmtree(path.rename(discarded))  # A kill must not leave half a finished run.
        return logits
