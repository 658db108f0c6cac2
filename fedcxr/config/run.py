"""A whole run's settings."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedcxr.config.base import Settings
from fedcxr.config.data import MAX_PARTS, DataSource, LabelUse, Split
from fedcxr.config.evaluation import Evaluation
from fedcxr.config.federation import Patience
from fedcxr.config.methods import (
    Aggregation,
    Alignment,
    Dro,
    Opacities,
    Selection,
    SelfTraining,
    Training,
)
from fedcxr.config.model import Architecture, Model
from fedcxr.config.policy import Policy
from fedcxr.config.prevalence import LIKE_OTHERS, WHY_REQUIRED, class_shares, parse_prevalence

Modality = Literal["xray", "ct"]
Name = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\x7f]*$")]


def _refuse_repeats(names: Iterable[str]) -> None:
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise ValueError(f"{name!r} appears twice (letter case is ignored); rename one")


class Task(Settings):
    modality: Modality = "xray"
    classes: tuple[Name, ...] = Field(min_length=2)

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        _refuse_repeats(classes)
        return classes


class Site(DataSource):
    labels: LabelUse = "train"
    prevalence: Literal["like-others"] | dict[str, float] | None = None
    # A simulation replaces such a site with several, each with its `part`.
    split_by: str | None = Field(default=None, min_length=1)
    split_into: int | None = Field(default=None, ge=2, le=MAX_PARTS)

    _parse_prevalence = field_validator("prevalence", mode="before")(parse_prevalence)

    @property
    def is_pooled(self) -> bool:
        return bool(self.split_by or self.split_into)

    @model_validator(mode="after")
    def _is_split_one_way(self) -> Self:
        if sum(map(bool, (self.split_by, self.split_into, self.part))) > 1:
            raise ValueError("give only one of `split_by`, `split_into` and `part`")
        return self

    @model_validator(mode="after")
    def _states_prevalence_if_unlabelled(self) -> Self:
        if self.labels != "train" and self.prevalence is None:
            raise ValueError(
                f"`labels: {self.labels}` needs a `prevalence`: {WHY_REQUIRED}. Write "
                f"`prevalence: {LIKE_OTHERS}`, or shares as in `prevalence: {{tuberculosis: 0.05}}`"
            )
        if self.labels == "train" and self.prevalence is not None:
            raise ValueError("a labelled site's prevalence is counted; take `prevalence` out")
        return self


class Simulation(Settings):
    """How this machine is shared. Left out, both follow from its cores."""

    workers: int | None = Field(default=None, ge=0)  # 0 runs the sites in this process
    threads: int | None = Field(default=None, ge=1)


class Recipe(Settings):
    """The settings that the server sends to every site. None can name a path, URL or import."""

    task: Task
    model: Architecture = Architecture()
    rounds: int = Field(default=2, ge=0)
    warmup_rounds: int = Field(default=0, ge=0)  # over which the learning rate rises to its own
    seed: int = 0
    split: Split = Split()
    warm_start: bool = True
    shrinkage: float = Field(default=3.0, gt=0)
    nuisance_directions: bool = True
    site_standardisation: bool = True
    training: Training = Training()
    aggregation: Aggregation = Aggregation()
    selection: Selection = Selection()
    opacities: Opacities | None = None
    self_training: SelfTraining | None = None
    alignment: Alignment = Alignment()
    dro: Dro | None = None
    evaluation: Evaluation = Evaluation()

    def warmup_in(self, number: int) -> float:
        """The share of the scheduled learning rate that this round gets."""
        return min(1.0, number / max(self.warmup_rounds, 1))

    def self_trains_in(self, number: int) -> bool:
        return self.self_training is not None and number >= self.self_training.first_round

    @model_validator(mode="after")
    def _fits_the_modality(self) -> Self:
        if self.task.modality == "xray" and self.model.volume:
            raise ValueError("`model.volume` is for CT; set `task.modality: ct`, or take it out")
        for_films = {
            "model.segmentation": self.model.segmentation,
            "model.finder": self.model.finder,
            "opacities": self.opacities,
        }
        for key, is_on in for_films.items():
            if is_on and self.task.modality == "ct":
                raise ValueError(f"`{key}` is for X-rays, and `task.modality` is ct; take it out")
        return self

    @property
    def needs_fine_tuning(self) -> bool:
        """Whether it asks for anything that training the finder alone would not give."""
        methods = self.alignment.is_on or self.dro or self.model.segmentation
        return bool(methods or not self.warm_start or not self.model.finder)

    @model_validator(mode="after")
    def _trains_what_it_needs(self) -> Self:
        if self.needs_fine_tuning and not self.training.fine_tune:
            raise ValueError(
                "`training.fine_tune: false` trains only a `model.finder`, after a warm start, and "
                "rules out `alignment`, `dro` and `model.segmentation`; take it out"
            )
        return self

    @model_validator(mode="after")
    def _paints_known_classes(self) -> Self:
        if self.opacities and self.opacities.healthy and self.opacities.diseased:
            named = {self.opacities.healthy, self.opacities.diseased}
            if len(named & set(self.task.classes)) != 2:
                raise ValueError(
                    "`opacities.healthy` and `.diseased` must be two of `task.classes`"
                )
        return self


class Config(Recipe):
    """Make one with `fedcxr.config.loading`, which also fills in the defaults that depend on it."""

    model: Model = Model()
    sites: dict[Name, Site] = Field(min_length=1)
    policy: Policy = Policy()
    simulation: Simulation = Simulation()
    federation: Patience = Patience()

    @field_validator("sites", mode="before")
    @classmethod
    def _allow_bare_names(cls, sites: Any) -> Any:
        if not isinstance(sites, dict):
            return sites
        _refuse_repeats(str(name).strip() for name in sites)
        return {name: {} if site is None else site for name, site in sites.items()}

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if not self.labelled_sites:
            raise ValueError("no site has labels to train on; give at least one `labels: train`")
        if self.rounds == 0 and not self.warm_start:
            raise ValueError("`rounds: 0` with `warm_start: false` fits nothing; change either")
        if (quorum := self.federation.quorum) != "all" and quorum > len(self.sites):
            raise ValueError(f"`federation.quorum` is {quorum}, more than there are sites")
        for name, site in self.sites.items():
            try:
                if isinstance(site.prevalence, dict):
                    class_shares(site.prevalence, self.task.classes)
            except ValueError as error:
                raise ValueError(f"`sites.{name}.prevalence`: {error}") from None
        return self

    @property
    def labelled_sites(self) -> list[str]:
        return sorted(name for name, site in self.sites.items() if site.labels == "train")

    def recipe(self) -> Recipe:
        shared = self.model_dump(include=set(Recipe.model_fields), exclude={"model": {"weights"}})
        return Recipe.model_validate(shared)
