"""A profile for a hospital that never took part."""

import numpy as np

from fedcxr.bundle import Bundle, Profile
from fedcxr.config.data import DataSource, Split
from fedcxr.errors import DataError
from fedcxr.machine import decoding_threads, reuse_freed_memory
from fedcxr.models.libraries import importing_meanwhile
from fedcxr.records import Array
from fedcxr_site.data.loading import load_site_data

MIN_FILMS = 20


def adapt_to(bundle: Bundle, source: DataSource, stated: Array | None) -> Profile:
    """Fitted on all the films; if a table has a `split` column, on its training films."""
    reuse_freed_memory()
    with importing_meanwhile(bundle.architecture):
        data = load_site_data(
            source,
            classes=bundle.task.classes,
            labels="train" if stated is None else "none",
            size=bundle.architecture.image_size,
            split=Split(validation=0, test=0),
            seed=0,
            threads=decoding_threads(),
            masks=False,
            volume=bundle.architecture.volume,
        )
    rows = np.flatnonzero(data.splits == "train")
    if len(rows) < MIN_FILMS:
        raise DataError(f"A profile needs {MIN_FILMS} films, and there are {len(rows)}. Add more.")

    from fedcxr_site.prediction import open_model
    from fedcxr_site.profile import Fitting, HeldOut, estimate_batch_norm

    runner = open_model(bundle, None)
    own = estimate_batch_norm(runner, data.images, rows) if bundle.batch_norm_per_site else {}
    pooled = runner.pooled(data.images, rows)
    labels = data.labels[rows]
    held_out = HeldOut(pooled, labels, data.patients[rows]) if stated is None else None
    return Fitting(runner, bundle, pooled, labels, stated, own).profile(held_out)
