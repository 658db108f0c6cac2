"""One CT scan, in any format, to one (depth, size, size) array."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedcxr.config.model import Volume
from fedcxr_site.data.decoding import Decoded, as_unusable, is_dicom, resize, start_digest
from fedcxr_site.data.duplicates import THUMBNAIL_SIZE, signature
from fedcxr_site.data.problems import Reason, Unusable
from fedcxr_site.data.scan_files import has_dicom_name, scan_files
from fedcxr_site.data.slice_pictures import read_slice_pictures
from fedcxr_site.data.stacks import MIN_SLICES, Stack
from fedcxr_site.data.walking import is_nifti


def decode_scan(
    path: Path, size: int, volume: Volume, series: Sequence[str] = (), identify: bool = True
) -> Decoded:
    """Head to foot, with the patient's front at the top and their right on the left."""
    with as_unusable():
        stack = _read(path, volume, series)
    voxels = stack.voxels
    if voxels.min() == voxels.max():
        raise Unusable(Reason.BLANK, "every voxel has the same value")
    levels = _slabs(voxels, volume.depth) if stack.is_contiguous else _picks(voxels, volume.depth)
    pixels = np.stack([np.rint(resize(level, size)).astype(np.uint8) for level in levels])
    if not identify:
        return Decoded(pixels, b"", b"", stack.header)
    digest = start_digest(voxels.shape)
    for level in voxels:
        digest.update(level.tobytes())
    projection = resize(voxels.mean(0, dtype=np.float32), THUMBNAIL_SIZE)
    return Decoded(pixels, digest.digest()[:16], signature(projection), stack.header)


def _read(path: Path, volume: Volume, series: Sequence[str]) -> Stack:
    files = scan_files(path)
    dicom = set(filter(is_dicom, files))
    # Beside a series, a NIfTI is a copy or a mask.
    if len(dicom) < MIN_SLICES and (images := [file for file in files if is_nifti(file.name)]):
        if len(images) > 1:
            raise Unusable(Reason.SEVERAL_SERIES, "it holds several NIfTI files; name one of them")
        from fedcxr_site.data.nifti import read_nifti

        return read_nifti(images[0], volume)
    if dicom:
        from fedcxr_site.data.dicom_series import read_series

        # A file that only its name shows to be DICOM is a damaged slice, and must be missed.
        return read_series([f for f in files if f in dicom or has_dicom_name(f)], volume, series)
    return read_slice_pictures(files)


def _slabs(voxels: NDArray[np.uint8], depth: int) -> list[NDArray[np.float32]]:
    """The mean over each of `depth` equal slabs, so thin and thick slices give much the same."""
    edges, slabs = np.linspace(0, len(voxels), depth + 1), []
    for top, bottom in pairwise(edges):
        inside = np.arange(int(top), np.ceil(bottom), dtype=np.int64)
        shares = (np.minimum(inside + 1, bottom) - np.maximum(inside, top)) / (bottom - top)
        slabs.append(np.einsum("z,zyx->yx", shares.astype(np.float32), voxels[inside]))
    return slabs


def _picks(voxels: NDArray[np.uint8], depth: int) -> list[NDArray[np.float32]]:
    """Evenly spaced slices, never blended: the blur would tell how many there were."""
    picked = (2 * np.arange(depth) + 1) * len(voxels) // (2 * depth)
    return [voxels[index].astype(np.float32) for index in picked]
