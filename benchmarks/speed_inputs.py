"""The files that speed.py times: tables with their split, large PNG files and DICOM files."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from harness import TUBERCULOSIS, read_cohort, splits_of, table_of
from PIL import Image
from pydicom import Dataset, uid

from fedcxr.machine import cores

CLASSES = ["normal", "tuberculosis"]
_DISTINCT_DICOM_FILES = 125


def cohort_films(cohorts: Path, most: int | None) -> dict[str, pd.DataFrame]:
    """With `most`, no more films than that of each class at each site."""
    tables = {site: read_cohort(table_of(cohorts, site)) for site in TUBERCULOSIS}
    return {
        site: films.groupby("label").head(most or len(films))[["image", "label", "patient_id"]]
        for site, films in tables.items()
    }


def split_tables(
    films: Mapping[str, pd.DataFrame],
    folder: Path,
    split: Mapping[str, float],
    seed: int,
    pixels: int | None = None,
) -> dict[str, str]:
    """A table for each site, with fedcxr's split in it. With `pixels`, of enlarged films."""
    tables = {}
    for site, rows in films.items():
        whole = folder / f"{site}.csv"
        table = folder / f"{site}-{'-'.join(map(str, (*split.values(), seed, pixels)))}.csv"
        if not table.exists():
            folder.mkdir(parents=True, exist_ok=True)
            rows.to_csv(whole, index=False)
            run = {"task": {"classes": CLASSES}, "sites": {site: {"data": str(whole)}}}
            splits = splits_of(run | {"split": split, "seed": seed}, site)
            rows = rows.assign(split=rows["image"].map(splits)).dropna(subset="split")
            if pixels:
                rows["image"] = _large_pictures(rows["image"], folder / f"{site}-{pixels}", pixels)
            rows.to_csv(table, index=False)
        tables[site] = str(table)
    return tables


def dicom_folder(films: pd.DataFrame, folder: Path, count: int, pixels: int) -> Path:
    """Uncompressed 12-bit radiographs. To spare the disk, later names are links to earlier ones."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = films["image"].tolist()[:_DISTINCT_DICOM_FILES]
    for number in range(count):
        if (path := folder / f"{number:05}.dcm").exists():
            continue
        if number >= len(sources):
            path.hardlink_to(folder / f"{number % len(sources):05}.dcm")
            continue
        film = Dataset()
        film.SOPClassUID = uid.DigitalXRayImageStorageForPresentation
        film.Modality, film.ViewPosition, film.PatientID = "DX", "PA", str(number)
        film.WindowCenter, film.WindowWidth = 2048, 4096
        stored = _enlarged(sources[number], pixels).astype(np.uint16) * 16
        film.set_pixel_data(stored, "MONOCHROME2", 12)
        film.save_as(draft := folder.with_suffix(".part"), enforce_file_format=True)
        draft.replace(path)
    return folder


def _large_pictures(sources: pd.Series, folder: Path, pixels: int) -> list[str]:
    def write(source: str) -> str:
        if not (path := folder / Path(source).name).exists():
            draft = path.with_suffix(".part")
            Image.fromarray(_enlarged(source, pixels)).save(draft, "PNG", compress_level=1)
            draft.replace(path)
        return str(path)

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(write, sources))


def _enlarged(source: str, pixels: int) -> np.ndarray:
    with Image.open(source) as film:
        return np.asarray(film.convert("L").resize((pixels, pixels), Image.Resampling.BILINEAR))
