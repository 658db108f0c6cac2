"""Defaults that depend on other settings. A value that the user gave always wins."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

from fedcxr.config.evaluation import HEALTHY_NAMES
from fedcxr.config.model import COMPACT
from fedcxr.config.run import Config
from fedcxr.config.volume_defaults import volume_defaults
from fedcxr.errors import ConfigError

_OPAQUE = {"tuberculosis", "tb", "pneumonia", "covid19", "covid-19", "opacity", "consolidation"}


def _opacity_task(classes: tuple[str, ...]) -> dict[str, str]:
    """The healthy and the diseased class, if the disease is known to show as opacities."""
    for healthy, diseased in permutations(classes) if len(classes) == 2 else ():
        if healthy.casefold() in HEALTHY_NAMES and diseased.casefold() in _OPAQUE:
            return {"opacities.healthy": healthy, "opacities.diseased": diseased}
    return {}


def _finder_defaults(config: Config) -> Iterator[tuple[str, Any]]:
    """Where a site has no labels and the disease shows as opacities, rounds train a finder."""
    has_unlabelled = len(config.labelled_sites) < len(config.sites)
    suits = config.task.modality == "xray" and _opacity_task(config.task.classes)
    can_learn = config.rounds and config.model.weights != "none" and config.site_standardisation
    # Whoever sets `opacities`, as every stored run does, has a recipe of their own. A finder needs
    # self-training, to know an unlabelled site's healthy films.
    given = config.model_fields_set
    is_chosen = "opacities" in given or ("self_training" in given and not config.self_training)
    if has_unlabelled and suits and can_learn and not is_chosen:
        yield "model.finder", True
    if not config.model.finder:
        return
    is_asked_for = {"learning_rate", "head_learning_rate"} & config.training.model_fields_set
    yield "training.fine_tune", bool(config.needs_fine_tuning or is_asked_for)
    yield "training.augmentation", 1.0
    if not config.training.fine_tune:
        yield "selection.method", "last"
        yield "training.schedule", "cosine"
        yield "rounds", 10
        yield "training.local_steps", 12
        yield "warmup_rounds", 2
    if has_unlabelled:
        yield "self_training", {}
    if config.self_training and not config.training.fine_tune:
        yield "self_training.first_round", 1


def fitting_defaults(config: Config) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value), the most binding first."""
    yield from volume_defaults(config)
    if config.model.encoder == COMPACT:
        yield "model.weights", "none"
    yield from _finder_defaults(config)
    if config.model.weights == "none":
        yield "rounds", 20
        yield "training.local_steps", 20
        yield "training.learning_rate", 1e-3
        yield "training.unfrozen", 1.0
        yield "training.batch_norm", "shared"
    if config.model.segmentation:
        yield "rounds", 20
        yield "training.local_steps", 20
        yield "training.augmentation", 1.0
    has_unlabelled = len(config.labelled_sites) < len(config.sites)
    if has_unlabelled or config.dro or config.model.segmentation:
        # Mean validation AUROC at labelled sites cannot see what these runs are for.
        yield "selection.method", "average"
        yield "rounds", 10
        yield "training.local_steps", 12
        yield "training.learning_rate", 7e-5
        yield "training.schedule", "constant"
        yield "training.augmentation", 1.0
    if config.model.finder and not config.opacities:
        yield "opacities", {}
        raise ConfigError("`model.finder` learns from `opacities`. Take out `opacities: null`.")
    if config.opacities and not (config.opacities.healthy and config.opacities.diseased):
        yield from _opacity_task(config.task.classes).items()
        raise ConfigError("`opacities` needs `healthy` and `diseased`, two of `task.classes`.")
    if config.dro:
        if "class" in config.dro.groups:
            yield "training.class_weights", "none"  # The groups' weights balance the classes.
        steps = max(config.rounds, 1) * config.training.local_steps
        yield "dro.step_size", max(0.01, 6 / steps)  # Enough to settle within the run.
    yield "training.head_learning_rate", config.training.learning_rate
    if config.aggregation.method == "fedprox":
        yield "aggregation.proximal_weight", 0.01
    if config.aggregation.method == "fedadam":
        # FedAdam moves every weight by about this much, so it must be of a round's size.
        distance = config.training.learning_rate * config.training.local_steps
        yield "aggregation.server_learning_rate", distance / 3
