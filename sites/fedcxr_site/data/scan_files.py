"""Which files make up each CT scan, judged by their names alone."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedcxr_site.data.cache import file_stamp
from fedcxr_site.data.problems import Reason, Unusable
from fedcxr_site.data.stacks import MIN_SLICES
from fedcxr_site.data.walking import PICTURE_SUFFIXES, is_nifti, walk

MAX_FILES = 20_000


def find_scans(root: Path) -> Iterator[tuple[str, Path]]:
    """(relative name, path) of each folder of slices, and of each file outside such folders."""
    folders = defaultdict(list)
    for name, path in walk(root):
        if is_nifti(name):
            yield name, path
        else:
            folders[name.rpartition("/")[0]].append((name, path))
    for folder, files in folders.items():
        if sum(_may_be_slice(path) for _, path in files) >= MIN_SLICES:
            yield folder or root.name, files[0][1].parent
        else:
            yield from files


def scan_files(scan: Path) -> list[Path]:
    """The files in a folder of slices. In any other, such as a study's, all that lie below it."""
    if not scan.is_dir():
        return [scan]
    with os.scandir(scan) as entries:
        shown = (entry for entry in entries if not (entry.name.startswith(".") or entry.is_dir()))
        files = [Path(entry) for entry in islice(shown, MAX_FILES + 1)]
    if sum(map(has_dicom_name, files)) < MIN_SLICES:
        below = [path for _, path in islice(walk(scan), MAX_FILES + 1)]
        # Pictures beside a scan in a better format are its previews.
        has_better = any(has_dicom_name(path) or is_nifti(path.name) for path in below)
        if has_better or sum(map(_may_be_slice, files)) < MIN_SLICES:
            files = below
    if len(files) > MAX_FILES:
        raise Unusable(Reason.TOO_LARGE, f"it has over {MAX_FILES:,} files; name one scan's folder")
    return sorted(files)


def scan_stamp(scan: Path) -> str:
    """Changes when any of the scan's files is added, removed or changed."""
    try:
        stamps = [(file.name, file_stamp(file)) for file in scan_files(scan)]
    except OSError as error:
        raise Unusable(Reason.UNREADABLE, error.strerror or "") from None
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def has_dicom_name(path: Path) -> bool:
    """DICOM files often have a number or a UID for a name, with no extension."""
    suffix = path.suffix.lower()
    is_bare = any(map(str.isdecimal, path.name)) and not any(map(str.isalpha, suffix))
    return is_bare or suffix in (".dcm", ".dicom", ".ima")


def _may_be_slice(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES or has_dicom_name(path)
