"""Turning a pooled table into a simulation's sites."""

from pathlib import Path

from fedcxr.config.data import MAX_PARTS, Part
from fedcxr.config.loading import validate
from fedcxr.config.run import Config, Site
from fedcxr.errors import ConfigError


def split_pooled(config: Config) -> Config:
    """Each site with `split_by` or `split_into` becomes NAME-VALUE or NAME-1, NAME-2...

    The result names each site's `part`, so a run's own config.yaml resumes as it is.
    """
    if not any(site.is_pooled for site in config.sites.values()):
        return config
    sites: list[tuple[str, Site]] = []
    for name, site in config.sites.items():
        if not site.is_pooled:
            sites.append((name, site))
            continue
        for part in _parts(name, site, config.seed):
            own = {"split_by": None, "split_into": None, "part": part}
            sites.append((f"{name}-{part.value or part.number}", site.model_copy(update=own)))
    if len(dict(sites)) < len(sites):
        raise ConfigError("A part of a pooled table has the name of another site. Rename either.")
    values = dict(config) | {"sites": dict(sites)}
    return validate(Config, values, Path.cwd(), "The sites of the pooled table")


def _parts(name: str, site: Site, seed: int) -> list[Part]:
    if site.data is None or not site.data.exists():
        raise ConfigError(f"`sites.{name}.data` must be an existing table or folder to be split.")
    if count := site.split_into:
        return [Part(number=number + 1, of=count, seed=seed) for number in range(count)]
    from fedcxr_site.data.parts import centres

    assert site.split_by is not None
    values = centres(site, site.split_by)
    if not 0 < len(values) <= MAX_PARTS:
        raise ConfigError(
            f"`sites.{name}.split_by`: {site.split_by!r} has {len(values):,} values, and 1 to "
            f"{MAX_PARTS} sites can be made. Name the column of centres."
        )
    return [Part(column=site.split_by, value=value) for value in values]
