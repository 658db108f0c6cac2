"""What training and prediction call to get films."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedcxr.config.data import DataSource, LabelUse, Split
from fedcxr.config.model import Volume
from fedcxr.errors import DataError
from fedcxr_site.data.dataset import Pixels, SiteData
from fedcxr_site.data.formats import format_for
from fedcxr_site.data.listing import list_films
from fedcxr_site.data.problems import Problem, count_reasons
from fedcxr_site.data.survey import Survey, no_full_collections, survey
from fedcxr_site.data.tables import FILM_COLUMNS, KNOWN_COLUMNS

_FAULTS_SHOWN = 10
# NumPy pads every value of a column to the longest, and a table may hold whole reports.
_MAX_VALUE_LENGTH = 64


@dataclass(frozen=True)
class Films:
    """Films to predict on: `images[np.array([i])]` is the one called `names[i]`."""

    names: Sequence[str]
    images: Pixels
    left_out: Sequence[Problem]


@no_full_collections()
def load_site_data(
    source: DataSource,
    *,
    classes: Sequence[str],
    labels: LabelUse,
    size: int,
    split: Split,
    seed: int,
    threads: int,
    masks: bool = True,
    volume: Volume | None = None,
) -> SiteData:
    """Check, decode and split a site's films. Any fault is a DataError unless `skip_faults`.

    With the architecture's `volume`, each film is a CT scan of shape (depth, size, size).
    """
    found = survey(
        source,
        classes=classes,
        labels=labels,
        size=size,
        threads=threads,
        masks=masks,
        volume=volume,
    )
    if not found.films and not volume and found.suggests_ct:
        raise DataError(f"{found.location} holds CT scans, not X-rays. Set `task.modality: ct`.")
    if found.faults and not source.skip_faults:
        raise _list_faults(found)
    left_out = count_reasons(found.problems)
    if not found.films:
        raise DataError(
            f"{found.location} holds no usable {found.noun}{_in_words(left_out)}. "
            "`fedcxr check` says what it does hold."
        )
    splits = found.split(split, seed, remember=True)
    patients = np.empty(len(found.films), dtype=np.int64)
    for number, rows in enumerate(found.patients):
        patients[rows] = number
    indices = [film.label for film in found.films]
    digests = [
        (film.image.digest + (film.mask.digest if film.mask else b"")) for film in found.films
    ]
    content = [size, [d.hex() for d in digests], indices, patients.tolist(), splits, found.columns]
    return SiteData(
        names=[film.entry.name for film in found.films],
        images=found.images,
        masks=found.masks,
        has_mask=np.array([film.mask is not None for film in found.films]),
        labels=np.array(indices, dtype=np.int64),
        patients=patients,
        splits=np.array(splits),
        columns={
            name: np.array([value[:_MAX_VALUE_LENGTH] for value in values])
            for name, values in found.columns.items()
        },
        left_out=left_out,
        fingerprint=hashlib.sha256(json.dumps(content).encode()).hexdigest(),
    )


def load_films(
    path: Path,
    *,
    size: int,
    threads: int,
    source: DataSource | None = None,
    volume: Volume | None = None,
) -> Films:
    """Every frontal chest film, or CT scan, in a file, folder or table, as training sees it.

    `source` says how to read a table; its `data` is ignored. Nothing is kept on disk.
    """
    source = (source or DataSource()).model_copy(update={"name_pattern": None})
    optional = {*source.columns, *KNOWN_COLUMNS}.difference(FILM_COLUMNS)
    reading_as = format_for(source, size, volume, threads)
    with reading_as.temporary_cache() as cache:
        listing = list_films(path, source, cache.read, optional, reading_as.find)
        readings = cache.read([entry.path for entry in listing.entries])
        names, slots, problems = [], [], list(listing.problems)
        for entry, reading in zip(listing.entries, readings, strict=True):
            if problem := entry.problem_reading(reading, source):
                problems.append(problem)
            else:
                names.append(entry.name)
                slots.append(reading.slot)
        problems.sort(key=lambda problem: (problem.row or 0, problem.name))
        return Films(names, cache.pixels(slots), problems)


def _list_faults(found: Survey) -> DataError:
    faults = found.faults
    lines = [f"  {fault}" for fault in faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
    heading = f"{found.location} has faults{_in_words(count_reasons(faults))}:"
    remedy = (
        "`fedcxr check` lists them all. Fix them, or set `skip_faults: true` to leave them out."
    )
    return DataError("\n".join([heading, *lines, remedy]))


def _in_words(counts: dict[str, int]) -> str:
    words = ", ".join(f"{reason}: {count:,}" for reason, count in counts.items())
    return f" ({words})" if words else ""
