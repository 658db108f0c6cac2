"""What the sites' counts say of the whole federation."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from fedcxr.config.methods import MISSING
from fedcxr.config.prevalence import class_shares
from fedcxr.config.run import Config
from fedcxr.errors import ConfigError, FedcxrError
from fedcxr.methods.dro import GroupWeights
from fedcxr.protocol import Briefing, Joined


def require_every_class(config: Config, labels: Iterable[int]) -> None:
    present = set(labels)
    for label, name in enumerate(config.task.classes):
        if label not in present:
            raise FedcxrError(
                f"No site has enough training patients with {name!r} to say anything about "
                "them (`policy.min_patients`). Add patients, or take it out of `task.classes`."
            )


def require_healthy_class(config: Config) -> None:
    settings, classes = config.evaluation, config.task.classes
    if settings.healthy and settings.healthy_class(classes) is None:
        raise ConfigError(f"`evaluation.healthy` must be one of the classes {', '.join(classes)}.")


def brief(config: Config, joined: Mapping[str, Joined]) -> Briefing:
    if config.model.segmentation and not any(site.masks for site in joined.values()):
        raise ConfigError(
            "`model.segmentation` is on, but no site has enough training films with a mask. "
            "Add a `mask` column to a table, or turn it off."
        )
    counts = np.zeros(len(config.task.classes))
    for site in joined.values():
        for label, count in site.classes.items():
            counts[label] += count.films
    require_every_class(config, np.flatnonzero(counts).tolist())
    mix = counts / counts.sum()
    prevalence = {
        name: np.array(class_shares(site.prevalence, config.task.classes))
        if isinstance(site.prevalence, dict)
        else mix
        for name, site in sorted(config.sites.items())
        if site.labels != "train"
    }
    return Briefing(class_mix=mix, prevalence=prevalence)


def initial_groups(config: Config, joined: Mapping[str, Joined]) -> GroupWeights | None:
    if config.dro is None:
        return None
    films: Counter[str] = Counter()
    for site in joined.values():
        films.update({group: count.films for group, count in site.groups.items()})
    for key in config.dro.groups:
        if all(f"{key}={MISSING}" in group for group in films):
            raise ConfigError(
                f"`dro.groups`: no site has a group of `policy.min_patients` with a value for "
                f"{key!r}. Use site, class, or a table column with few values, such as sex."
            )
    return GroupWeights.uniform(dict(sorted(films.items())))


def single_site_classes(config: Config, joined: Mapping[str, Joined]) -> dict[str, str]:
    """Classes that cannot be told from their one site's scanner, and that site."""
    if len(config.labelled_sites) < 2:
        return {}
    sources = {
        name: [site for site, counts in joined.items() if label in counts.classes]
        for label, name in enumerate(config.task.classes)
    }
    return {name: sites[0] for name, sites in sources.items() if len(sites) == 1}
