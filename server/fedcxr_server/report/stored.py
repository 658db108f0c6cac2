"""A finished run as the report reads it. What an older release did not store has a default."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from fedcxr.bundle import FORMAT_VERSION
from fedcxr.config.data import LabelUse
from fedcxr.config.loading import load_config
from fedcxr.config.methods import MISSING
from fedcxr.config.run import Config
from fedcxr.errors import FedcxrError
from fedcxr_server.report.wording import counted

_DEMO_FOLDER = "synthetic-demo"


class Figure(BaseModel):
    value: float
    low: float | None = None
    high: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, stored: Any) -> Any:
        return {"value": stored} if isinstance(stored, float | int) else stored

    def lies_above(self, limit: float) -> bool:
        return self.low is not None and self.low > limit

    def lies_below(self, limit: float) -> bool:
        return self.high is not None and self.high < limit


class Count(BaseModel):
    films: int
    patients: int


class Detection(Count):
    auroc: Figure | None = None
    sensitivity: Figure | None = None
    specificity: Figure | None = None
    precision: Figure | None = None
    f1: Figure | None = None
    specificity_at_90: Figure | None = None
    specificity_at_95: Figure | None = None


class Performance(Count):
    auroc: Figure | None = None
    accuracy: Figure | None = None
    macro_f1: Figure | None = None
    brier: Figure | None = None
    ece: Figure | None = None
    ece_debiased: Figure | None = None
    classes: dict[str, Detection] = {}
    screening: Detection | None = None


class Bin(Count):
    probability: float
    observed: Figure
    sensitivity: float | None = None
    specificity: float | None = None


class Baseline(BaseModel):
    auroc: Figure | None = None
    accuracy: Figure | None = None
    auroc_gain: Figure | None = None
    accuracy_gain: Figure | None = None


class Triage(BaseModel):
    sensitivity: Figure | None = None
    specificity: Figure | None = None
    specificity_at_90: Figure | None = None
    verdict: Literal["met", "missed", "unclear"]


class Shortcut(BaseModel):
    border_auroc: Figure
    likely: bool


class Calibration(BaseModel):
    temperature: float
    threshold: float | None = None


class Dice(Count):
    mean: float


class Replies(BaseModel):
    count: int
    numbers: int
    fewest_patients: int | None = None


class Sent(BaseModel):
    replies: dict[str, Replies]
    complete: bool


class Site(BaseModel):
    labels: LabelUse
    stated_prevalence: dict[str, float] | None
    splits: dict[str, Count]
    training_films: dict[str, int]
    left_out: dict[str, int]
    test: Performance | None
    dice: Dice | None
    performance: Performance | None = None
    groups: dict[str, dict[str, Performance]] | None = None
    curves: dict[str, list[Bin]] | None = None
    baseline: Baseline | None = None
    triage: Triage | None = None
    shortcut: Shortcut | None = None
    calibration: Calibration | None = None
    sent: Sent | None = None

    @property
    def scores(self) -> Performance | None:
        """With intervals, if the site sent any."""
        return self.performance or self.test


class Lowest(Figure):
    site: str
    group: str | None

    @property
    def patients(self) -> str:
        return self.group.replace("=", " ", 1) if self.group else "all patients"


class Overall(BaseModel):
    auroc: Figure | None = None
    accuracy: Figure | None = None
    macro_f1: Figure | None = None
    macro_f1_over_sexes: Figure | None = None
    auroc_gain: Figure | None = None
    worst_group: dict[str, Lowest | None] | None = None


class TriageMinimum(BaseModel):
    sensitivity: float
    specificity: float


class Summary(BaseModel):
    classes: list[str]
    rounds: int
    selection: str
    chosen_round: int
    mean_test_auroc: Figure | None
    single_site_classes: dict[str, str]
    sites: dict[str, Site]
    unfinished_sites: list[str] = []
    healthy_class: str | None = None
    positive_class: str | None = None
    target_sensitivity: float | None = None
    temperature: float | None = None
    overall: Overall = Field(default_factory=Overall)
    triage_minimum: TriageMinimum | None = None


class Validation(BaseModel):
    loss: float | None
    auroc: float | None


class Round(BaseModel):
    round: int
    contributors: list[str]
    absent: dict[str, str] = {}
    training_loss: dict[str, float | None]
    alignment_loss: dict[str, float | None]
    group_weights: dict[str, float | None]
    validation: dict[str, Validation]


class _Version(BaseModel):
    format_version: int


@dataclass(frozen=True)
class Group:
    site: str
    column: str
    value: str
    scores: Performance

    @property
    def name(self) -> str:
        return f"{self.column} {self.value} at {self.site}"


@dataclass(frozen=True)
class Run:
    name: str
    config: Config
    summary: Summary
    rounds: list[Round]

    @classmethod
    def read(cls, folder: Path) -> Self:
        for name in ("summary.json", "rounds.jsonl", "config.yaml"):
            if not (folder / name).is_file():
                raise FedcxrError(
                    f"{folder} holds no {name}. Give the folder of a finished run, as the server "
                    "or `fedcxr simulate` left it."
                )
        path = folder / "summary.json"
        try:
            content = path.read_bytes()
            if _Version.model_validate_json(content).format_version > FORMAT_VERSION:
                raise FedcxrError(f"{path} is from a newer fedcxr. Upgrade fedcxr.")
            summary = Summary.model_validate_json(content)
            path = folder / "rounds.jsonl"
            rounds = [Round.model_validate_json(line) for line in path.read_bytes().splitlines()]
        except ValidationError:
            raise FedcxrError(f"{path} is damaged. Restore it from a copy.") from None
        return cls(folder.resolve().name, load_config(folder / "config.yaml"), summary, rounds)

    @property
    def sites(self) -> dict[str, Site]:
        return self.summary.sites

    @cached_property
    def scored(self) -> dict[str, Performance]:
        return {name: site.scores for name, site in self.sites.items() if site.scores}

    @cached_property
    def groups(self) -> list[Group]:
        return [
            Group(name, column, "not recorded" if value == MISSING else value, scores)
            for name, site in self.sites.items()
            for column, values in (site.groups or {}).items()
            for value, scores in values.items()
        ]

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(group.column for group in self.groups))

    @cached_property
    def has_intervals(self) -> bool:
        return any(site.performance for site in self.sites.values())

    @property
    def mean_auroc(self) -> Figure | None:
        return self.summary.overall.auroc or self.summary.mean_test_auroc

    @property
    def never_joined(self) -> list[str]:
        return [name for name in self.config.sites if name not in self.sites]

    @property
    def is_simulated(self) -> bool:
        return all(site.data for site in self.config.sites.values())

    @property
    def is_demo(self) -> bool:
        paths = (site.data for site in self.config.sites.values())
        return all(path and _DEMO_FOLDER in path.parts for path in paths)

    @property
    def noun(self) -> str:
        return "scan" if self.config.task.modality == "ct" else "film"

    @property
    def images(self) -> str:
        return "chest CT scans" if self.config.task.modality == "ct" else "frontal chest X-rays"

    @property
    def finding(self) -> str:
        """What screening looks for."""
        return self.summary.positive_class or "any finding"

    def size(self, count: Count) -> str:
        films = counted(count.films, self.noun)
        if count.films == count.patients:
            return films
        return f"{films} of {counted(count.patients, 'patient')}"

    def why_unscored(self, name: str) -> str:
        """Why a site lacks a figure of its test films."""
        site = self.sites[name]
        if name in self.summary.unfinished_sites:
            return "it missed the end of the run"
        if site.labels == "none":
            return "it has no labels"
        if not site.scores:
            return "too few test patients"
        return "too few test patients of some class"
