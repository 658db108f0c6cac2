"""A trained model's answers for new films."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcxr.config.data import DataSource
from fedcxr.config.loading import validate
from fedcxr.errors import DataError, FedcxrError
from fedcxr.files import inert, write_atomically
from fedcxr.machine import decoding_threads, reuse_freed_memory

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


def predict(
    run: str | os.PathLike[str],
    films: str | Path,
    *,
    site: str | None = None,
    out: str | Path | None = None,
    masks: str | Path | None = None,
    overlays: str | Path | None = None,
    **reading: Any,
) -> "pd.DataFrame":
    """One row for each frontal chest film in a file, folder or table, also written to `out`.

    `masks` and `overlays` are folders for pictures, from a model with segmentation.
    `reading` takes a site's data keys, such as `columns` and `images`. The files
    that got no row are in the result's `attrs["left_out"]`.
    """
    source = validate(DataSource, reading, Path.cwd(), "predict")
    if out is not None:
        _refuse_to_overwrite(Path(out))

    import numpy as np

    from fedcxr.bundle import Bundle
    from fedcxr_site.profile_choice import choose_profile

    bundle = Bundle.load(Path(run))
    if (masks or overlays) and not bundle.architecture.segmentation:
        raise FedcxrError("This model draws no masks. Train one with `model.segmentation: true`.")
    profile = choose_profile(Path(run), bundle, site)

    from fedcxr.models.libraries import importing_meanwhile
    from fedcxr_site.data.loading import load_films

    reuse_freed_memory()
    model, threads = bundle.architecture, decoding_threads()
    with importing_meanwhile(model):
        found = load_films(
            Path(films), size=model.image_size, threads=threads, source=source, volume=model.volume
        )
    left_out = "".join(f"\n  {problem}" for problem in found.left_out[:10])
    if not found.names:
        wanted = "CT scan" if model.volume else "frontal chest film"
        raise DataError(f"{films} holds no {wanted} that can be read.{left_out}")
    if found.left_out:
        logger.warning("%d left out (`fedcxr check` lists all):%s", len(found.left_out), left_out)

    import pandas as pd

    from fedcxr_site.prediction import open_model, probabilities

    classes = bundle.task.classes
    runner = open_model(bundle, profile)
    chances = probabilities(runner, found)
    table = pd.DataFrame(chances, columns=[f"p_{name}" for name in classes])
    table.insert(0, "image", list(found.names))
    table["prediction"] = np.array(classes)[chances.argmax(1)]
    if profile and profile.healthy is not None:
        table["flagged"] = 1 - chances[:, profile.healthy] >= profile.threshold
    if masks or overlays:
        from fedcxr_site.pictures import write_pictures

        folders = (Path(folder) if folder else None for folder in (masks, overlays))
        table = table.assign(**write_pictures(runner, found, *folders))
    table.attrs["left_out"] = [str(problem) for problem in found.left_out]
    if out is not None:
        cells = table.map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
        write_atomically(Path(out), cells.to_csv(index=False, float_format="%.6f"))
    return table


def _refuse_to_overwrite(out: Path) -> None:
    """Earlier predictions may be replaced; a label table given by mistake may not."""
    if out.exists():
        with out.open("rb") as file:
            if not b"image,p_".startswith(file.read(8)):
                raise FedcxrError(f"{out} exists and holds no predictions. Choose another --out.")
