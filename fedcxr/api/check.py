"""Looking at a site's data before any run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fedcxr.config.data import DataSource, LabelUse, Split
from fedcxr.config.loading import load_config, validate
from fedcxr.config.model import Volume
from fedcxr.config.run import Modality
from fedcxr.errors import ConfigError
from fedcxr.experiments.pooled import split_pooled
from fedcxr.machine import decoding_threads
from fedcxr_site.data.report import DataReport, describe
from fedcxr_site.data.survey import no_full_collections, survey
from fedcxr_site.deployment.kit import SiteKit


@no_full_collections()
def check(
    data: str | Path | DataSource,
    *,
    classes: Sequence[str] | None = None,
    labels: LabelUse = "train",
    modality: Modality | None = None,
    volume: Volume | None = None,
    size: int = 224,
    split: Split | None = None,
    seed: int = 0,
    **settings: Any,
) -> DataReport:
    """Read every film in a table or folder, and report the counts and every fault.

    `settings` are a site's data keys, such as `columns` and `label_map`. With no `classes`, any
    label is accepted. The films stay in the cache, so a run at the same `size` starts at once.
    With no `modality`, data that holds no X-ray but looks like CT is read as CT, as `volume` says.
    """
    given: dict[str, Any] = {"data": data}
    if isinstance(data, DataSource):
        given = {name: getattr(data, name) for name in DataSource.model_fields}
    source = validate(DataSource, given | settings, Path.cwd(), "check")
    read = partial(
        survey, source, classes=classes, labels=labels, size=size, threads=decoding_threads()
    )
    found = read(volume=volume or (Volume() if modality == "ct" else None))
    if not (modality or volume or found.films) and found.suggests_ct:
        found = read(volume=Volume())
    return describe(found, split or Split(), seed)


def check_kit(kit: str | Path, data: str | Path | None = None, **settings: Any) -> DataReport:
    """`check` a hospital's data as its kit reads it, for the task that the kit was made for."""
    site = SiteKit(Path(kit), Path(data) if data else None)
    site.require_data()
    task = site.invitation
    given: dict[str, Any] = {"classes": task.classes, "labels": site.settings.labels, **settings}
    given |= {"modality": "ct" if task.volume else "xray", "volume": task.volume}
    return check(site.settings, size=task.image_size, split=task.split, seed=task.seed, **given)


def check_config(path: str | Path, *, site: str | None = None) -> dict[str, DataReport]:
    """`check` each site of a run that has data here, or only `site`, with the run's settings."""
    config = split_pooled(load_config(Path(path)))
    local = [name for name, settings in config.sites.items() if settings.data is not None]
    if not local:
        raise ConfigError(f"No site in {path} has `data`. Give the table or folder itself.")
    if site is not None and site not in local:
        raise ConfigError(f"{path} has no site {site!r} with data. It has {', '.join(local)}.")
    return {
        name: check(
            config.sites[name],
            classes=config.task.classes,
            labels=config.sites[name].labels,
            modality=config.task.modality,
            volume=config.model.volume,
            size=config.model.image_size,
            split=config.split,
            seed=config.seed,
        )
        for name in ([site] if site else local)
    }
