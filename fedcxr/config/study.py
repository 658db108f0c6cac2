"""A study's file: a run's settings, and a `study` section that says how to vary them."""

import copy
import itertools
import json
import math
from collections.abc import Callable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field, PositiveInt, field_validator

from fedcxr.config.base import Settings
from fedcxr.config.loading import Overrides, _section, _split, load_config, read_yaml, validate
from fedcxr.config.prevalence import LIKE_OTHERS
from fedcxr.config.run import Config, Name
from fedcxr.errors import ConfigError

Source = str | Path | Mapping[str, Any]
Changes = dict[str, Any]
"""Settings that replace the shared ones, by dotted keys or nested."""
Expand = Callable[[Config], Config]
"""Turns a pooled table into its sites, which takes reading it."""

LOCAL, FEDAVG, POOLED, FINE_TUNING, SEQUENTIAL = BASELINES = (
    "local-only",
    "fedavg",
    "pooled",
    "fine-tuning",
    "sequential",
)
MAX_VARIANTS = 500

# Variants are paired only as long as these are the same for all.
_SHARED = ("task", "seed", "split", "simulation")
_FEDERATED_METHODS = ("alignment", "dro", "self_training", "aggregation")
_PLAIN_ROUNDS, _PLAIN_STEPS, _CONTINUING_ROUNDS = 20, 12, 5


def _named_changes(value: Any) -> Any:
    """A bare name, in a list or as a key, changes nothing."""
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value)
    if not isinstance(value, Mapping):
        return value
    return {name: {} if changes is None else changes for name, changes in value.items()}


class Transfer(Settings):
    architectures: dict[Name, Changes] = Field(default_factory=dict, max_length=MAX_VARIANTS)
    seeds: int = Field(default=6, ge=2, le=100)
    folds: int = Field(default=5, ge=2, le=100)
    sizes: tuple[PositiveInt, ...] = Field(default=(50, 100, 190), min_length=1, max_length=100)
    holdout: PositiveInt | None = None  # films of each cohort, for each seed
    adapt: bool = False

    @field_validator("architectures", mode="before")
    @classmethod
    def _names_are_encoders(cls, value: Any) -> Any:
        named = _named_changes(value)
        if not isinstance(named, dict):
            raise ValueError("needs a list of encoders, written as [first, second]")
        return {name: changes or {"model.encoder": name} for name, changes in named.items()}

    @field_validator("sizes")
    @classmethod
    def _in_order(cls, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(sizes)))


class Compare(Settings):
    seeds: int = Field(default=5, ge=1, le=100)
    variants: dict[Name, Changes] = Field(default_factory=dict, max_length=MAX_VARIANTS)
    sweep: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    baselines: dict[str, Changes] = Field(default_factory=lambda: _named_changes(BASELINES))
    reference: str | None = None

    _name_variants = field_validator("variants", mode="before")(_named_changes)

    @field_validator("baselines", mode="before")
    @classmethod
    def _are_known(cls, value: Any) -> Any:
        named = _named_changes(value)
        if isinstance(named, dict):
            named = {str(name).strip().casefold(): changes for name, changes in named.items()}
            if not named.keys() - set(BASELINES):
                return named
        raise ValueError(f"list any of [{', '.join(BASELINES)}]")

    @field_validator("sweep")
    @classmethod
    def _is_bounded(cls, sweep: dict[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        if not 0 < (count := math.prod(map(len, sweep.values()))) <= MAX_VARIANTS:
            raise ValueError(f"has {count:,} combinations; give between 1 and {MAX_VARIANTS}")
        return sweep


Design = TypeVar("Design", Transfer, Compare)


class _Section(Settings, Generic[Design]):
    study: Design


class TransferPlan(BaseModel):
    """Every setting of a transfer study, resolved."""

    study: Transfer
    shared: Config
    architectures: dict[str, Config]  # Each run puts its own sites and seed in these.

    @property
    def cohorts(self) -> list[str]:
        return [name for name, site in self.shared.sites.items() if site.labels == "train"]

    @property
    def extra_cohorts(self) -> list[str]:
        return [name for name in self.shared.sites if name not in self.cohorts]


class ComparePlan(BaseModel):
    """Every setting of a comparison, resolved."""

    study: Compare
    shared: Config
    reference: str
    variants: dict[str, Config]
    baselines: dict[str, Config]
    continuing: dict[str, Config]  # for a baseline's stages after its first


class _File:
    """The shared settings as they were written, so that defaults can follow each variant."""

    def __init__(self, source: Source, overrides: Overrides, expand: Expand) -> None:
        self._expand = expand
        if isinstance(source, Mapping):
            self.values, self._folder = copy.deepcopy(dict(source)), Path.cwd()
            self.origin = "config"
        else:
            self.values, self._folder = read_yaml(Path(source)), Path(source).parent
            self.origin = str(source)
        changes = overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides)
        for key, value in changes:
            section, name = _section(self.values, key)
            section[name] = value
        self._study = {"study": self.values.pop("study", None) or {}}

    def design(self, kind: type[_Section[Design]]) -> Design:
        return validate(kind, self._study, self._folder, self.origin).study

    def resolve(self, values: Changes, where: str = "") -> Config:
        try:
            with chdir(self._folder):
                # A study scores its own baselines, so its runs need not.
                return self._expand(load_config(values, {"evaluation.local_baseline": False}))
        except ConfigError as error:
            raise self.error(str(error).removeprefix("config: "), where) from None

    def changed(self, changes: Changes, where: str, free: tuple[str, ...] = ()) -> Changes:
        """Of a site's settings, `changes` may touch those that are `free`."""
        values = copy.deepcopy(self.values)
        try:
            _merge(values, changes)
        except ConfigError as error:
            raise self.error(str(error), where) from None
        fixed = {key: (self.values.get(key), values.get(key)) for key in _SHARED}
        fixed["sites"] = _without(self.values["sites"], free), _without(values["sites"], free)
        for key, (before, after) in fixed.items():
            if before != after:
                what = "which `sites` there are, and their data," if key == "sites" else f"`{key}`"
                raise self.error(f"{what} must be the same for all; set it outside `study`", where)
        return values

    def error(self, reason: str, where: str = "") -> ConfigError:
        return ConfigError(f"{self.origin}: {f'`study.{where}`: ' if where else ''}{reason}")


def _merge(values: Changes, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        section, name = (values, key) if key in values else _section(values, str(key))
        if isinstance(value, Mapping):
            section[name] = dict(held) if isinstance(held := section.get(name), Mapping) else {}
            _merge(section[name], value)
        else:
            section[name] = value


def _without(sites: Any, keys: tuple[str, ...]) -> Any:
    if not isinstance(sites, Mapping):
        return sites
    return {
        name: {key: site[key] for key in site if key not in keys}
        if isinstance(site, Mapping)
        else site
        for name, site in sites.items()
    }


def load_transfer(source: Source, overrides: Overrides, expand: Expand) -> TransferPlan:
    file = _File(source, overrides, expand)
    study = file.design(_Section[Transfer])
    sites = file.values.get("sites")
    for site in sites.values() if isinstance(sites, dict) else ():
        if isinstance(site, dict) and str(site.get("labels", "train")).casefold() != "train":
            site.setdefault("prevalence", LIKE_OTHERS)  # An extra cohort is only scored.
    shared = file.resolve(file.values)
    if unlabelled := [name for name, site in shared.sites.items() if site.labels == "none"]:
        raise file.error(f"{unlabelled[0]} has no labels to score; take it out of `sites`")
    if len(shared.labelled_sites) < 2:
        raise file.error("a transfer study needs two or more `sites` with `labels: train`")
    classes = len(shared.task.classes)
    if study.sizes[0] < (least := classes * shared.policy.min_patients):
        raise file.error(f"give at least {least}, `policy.min_patients` of each class", "sizes")
    if study.holdout and study.holdout < 3 * classes:
        raise file.error(f"give at least {3 * classes}, three films of each class", "holdout")
    architectures = {
        name: _architecture(file, study, changes, f"architectures.{name}")
        for name, changes in (study.architectures or {shared.model.encoder: {}}).items()
    }
    return TransferPlan(study=study, shared=shared, architectures=architectures)


def _architecture(file: _File, study: Transfer, changes: Changes, where: str) -> Config:
    values: Changes = {"site_standardisation": study.adapt, "nuisance_directions": False}
    values = values | file.changed(changes, where) | {"federation": {}}
    _merge(values, {"evaluation.calibration": False})  # How far it carries is being measured.
    target = {"target": {"labels": "none", "prevalence": LIKE_OTHERS}}
    values["sites"] = {"source": {}, **(target if study.adapt else {})}
    config = file.resolve(values, where)
    if config.warm_start and config.model.weights != "none" and not config.model.segmentation:
        frozen = file.resolve({"rounds": 0} | values, where)
        config = config if _needs_rounds(frozen) else frozen
    adapting = {
        "site_standardisation": config.site_standardisation,
        "alignment": config.alignment.is_on,
        "self_training": config.self_training,
    }
    for key, is_on in adapting.items():
        if is_on and not study.adapt:
            raise file.error(f"`{key}` adapts to the target. Take it out, or set `study.adapt`.")
    return config


def _needs_rounds(config: Config) -> bool:
    """Whether it asks for a method that a frozen encoder would silently leave out."""
    return bool(config.alignment.is_on or config.dro or config.self_training or config.opacities)


def load_compare(source: Source, overrides: Overrides, expand: Expand) -> ComparePlan:
    file = _File(source, overrides, expand)
    study, shared = file.design(_Section[Compare]), file.resolve(file.values)
    variants = {}
    for name, changes, where in _variants(study):
        if name in BASELINES or name in variants:
            raise file.error(f"the name {name!r} is taken; choose another", where)
        values = file.changed(changes, where, ("labels", "prevalence"))
        variants[name] = config = file.resolve(values, where)
        for site, settings in config.sites.items():
            if shared.sites[site].labels == "none" != settings.labels:
                raise file.error(f"{site} has `labels: none` outside `study`", where)
    reference = study.reference or next(iter(variants))
    if reference not in (names := [*variants, *study.baselines]):
        raise file.error(f"choose one of {', '.join(names)}", "reference")
    baselines, continuing = {}, {}
    for name in filter(study.baselines.__contains__, BASELINES):
        baselines[name] = _baseline(file, shared, name, study.baselines[name], continuing=False)
        if name in (FINE_TUNING, SEQUENTIAL):
            continuing[name] = _baseline(file, shared, name, study.baselines[name], continuing=True)
    return ComparePlan(
        study=study,
        shared=shared,
        reference=reference,
        variants=variants,
        baselines=baselines,
        continuing=continuing,
    )


def _variants(study: Compare) -> list[tuple[str, Changes, str]]:
    """Each one's name, its changes, and where in `study` they stand."""
    found = [(name, changes, f"variants.{name}") for name, changes in study.variants.items()]
    for values in itertools.product(*study.sweep.values()) if study.sweep else ():
        changes = dict(zip(study.sweep, values, strict=True))
        name = ", ".join(f"{key}={_in_words(value)}" for key, value in changes.items())
        found.append((name, changes, "sweep"))
    return found or [("fedcxr", {}, "")]


def _in_words(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False).replace('"', "")


def _baseline(
    file: _File, shared: Config, name: str, changes: Changes, *, continuing: bool
) -> Config:
    """The shared model and training, on the labelled sites, less what makes it federated."""
    where = f"baselines.{name}"
    file.changed(changes, where)
    values: Changes = copy.deepcopy(file.values) | {"federation": {}}
    values["sites"] = {site: shared.sites[site].model_dump() for site in shared.labelled_sites}
    for key in _FEDERATED_METHODS:
        values.pop(key, None)
    _merge(values, _baseline_changes(name, file.resolve(values), continuing))
    _merge(values, changes)
    return file.resolve(values | ({"warm_start": False} if continuing else {}), where)


def _baseline_changes(name: str, config: Config, continuing: bool) -> Changes:
    """A baseline that rests on gradient steps gets enough of them to be a fair one."""
    training, changes = config.training, Changes()
    if name in (FEDAVG, SEQUENTIAL):
        changes["site_standardisation"] = False
        if training.batch_norm == "per-site":
            changes["training.batch_norm"] = "shared"
    if name == FEDAVG:
        changes |= {
            "warm_start": False,
            "model.finder": False,
            "opacities": None,
            "rounds": max(config.rounds, _PLAIN_ROUNDS),
            "training.local_steps": max(training.local_steps, _PLAIN_STEPS),
            "training.learning_rate": max(training.learning_rate, 1e-4),
            "training.head_learning_rate": max(training.head_learning_rate, 1e-3),
        }
    else:  # No site releases feature statistics, so the warm start may use all of them.
        changes |= {"policy.max_directions": 10**9, "policy.patients_per_direction": 1}
    if name == FEDAVG or continuing:
        changes["training.fine_tune"] = True  # No warm start fits their classifier.
    if name == POOLED:
        changes["training.local_steps"] = training.local_steps * len(config.sites)
    if continuing:
        changes["rounds"] = max(config.rounds, _CONTINUING_ROUNDS)
    return changes
