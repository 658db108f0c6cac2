"""The files below a folder, and what their names say of them."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedcxr.errors import DataError

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".jp2"}
FILM_SUFFIXES = {*PICTURE_SUFFIXES, ".dcm", ".dicom"}


def is_nifti(name: str) -> bool:
    return name.lower().endswith((".nii", ".nii.gz"))


def walk(root: Path) -> Iterator[tuple[str, Path]]:
    """(relative name, path) of each file that is not hidden, following links but not in circles."""

    def refuse(error: OSError) -> None:
        raise DataError(f"The folder {error.filename} cannot be read: {error.strerror}.")

    seen = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MAC")))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        yield from ((prefix + name, real / name) for name in files if not name.startswith("."))
