"""Sites' films, and the parts and unions of them that a study trains on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedcxr.config.run import Config
from fedcxr.errors import DataError
from fedcxr.machine import decoding_threads
from fedcxr.records import Array
from fedcxr_site.data.dataset import NO_LABEL, Pixels, SiteData
from fedcxr_site.data.loading import load_site_data


def load_site(config: Config, site: str) -> SiteData:
    """The site's films as a run with `config` has them."""
    return load_site_data(
        config.sites[site],
        classes=config.task.classes,
        labels=config.sites[site].labels,
        size=config.model.image_size,
        split=config.split,
        seed=config.seed,
        threads=decoding_threads(),
        masks=config.model.segmentation,
        volume=config.model.volume,
    )


def arranged_like(data: SiteData, pattern: SiteData) -> SiteData:
    """The pixels of `data` with the order, patients and splits of `pattern`.

    Those can follow from the decoded pixels, and so would differ between image sizes.
    """
    row_of = {name: row for row, name in enumerate(data.names)}
    if missing := [name for name in pattern.names if name not in row_of]:
        raise DataError(
            f"{missing[0]} is usable with the shared settings but not with a variant's, so they "
            "cannot be paired. Take it out of its table or folder."
        )
    ordered = select(data, np.array([row_of[name] for name in pattern.names]))
    return replace(pattern, images=ordered.images, masks=ordered.masks, has_mask=ordered.has_mask)


@dataclass(frozen=True)
class _Gathered:
    sources: Sequence[Pixels]
    source_of: Array  # for each row, its source and its row there
    row_there: Array

    def __getitem__(self, rows: Array, /) -> Array:
        sources, there = self.source_of[rows], self.row_there[rows]
        parts = [pixels[there[sources == index]] for index, pixels in enumerate(self.sources)]
        return np.asarray(np.concatenate(parts)[sources.argsort(kind="stable").argsort()])


def select(data: SiteData, rows: Array, splits: Array | None = None) -> SiteData:
    splits = data.splits[rows] if splits is None else splits
    only = np.zeros(len(rows), np.int64)
    return replace(
        data,
        names=[data.names[row] for row in rows],
        images=_Gathered([data.images], only, rows),
        masks=_Gathered([data.masks], only, rows),
        has_mask=data.has_mask[rows],
        labels=data.labels[rows],
        patients=data.patients[rows],
        splits=splits,
        columns={name: values[rows] for name, values in data.columns.items()},
        fingerprint=_digest(data.fingerprint, rows.tolist(), splits.tolist()),
    )


def unlabelled(data: SiteData) -> SiteData:
    hidden = np.full_like(data.labels, NO_LABEL)
    return replace(data, labels=hidden, has_mask=np.zeros_like(data.has_mask))


def pool(parts: Sequence[SiteData]) -> SiteData:
    """Several sites' films as one site's. Each film keeps its split."""
    sizes = [len(part.labels) for part in parts]
    source_of = np.repeat(np.arange(len(parts)), sizes)
    row_there = np.concatenate([np.arange(size) for size in sizes])
    patients = np.concatenate([part.patients for part in parts]) * len(parts) + source_of
    return SiteData(
        names=[name for part in parts for name in part.names],
        images=_Gathered([part.images for part in parts], source_of, row_there),
        masks=_Gathered([part.masks for part in parts], source_of, row_there),
        has_mask=np.concatenate([part.has_mask for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        patients=patients,
        splits=np.concatenate([part.splits for part in parts]),
        columns={
            name: np.concatenate(
                [part.columns.get(name, np.full(len(part.labels), "")) for part in parts]
            )
            for name in sorted({name for part in parts for name in part.columns})
        },
        left_out={},
        fingerprint=_digest(*(part.fingerprint for part in parts)),
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
