"""A CT scan in a NIfTI file, read by SimpleITK."""

import gzip
import os
from math import prod
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from fedcxr.config.model import Volume
from fedcxr_site.data.problems import Reason, Unusable
from fedcxr_site.data.stacks import Stack, orient, refuse_size, refuse_without_air, window

# ITK holds up to three copies of what it reads, so a large file is read in parts.
_PART_BYTES = 320 * 2**20
_MIN_GREYS = 32  # With fewer, an 8-bit volume is a segmentation.

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def read_nifti(path: Path, volume: Volume) -> Stack:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NiftiImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        if "orthonormal" in str(error):
            detail = "its axes are not at right angles; resample it, or give the DICOM series"
            raise Unusable(Reason.GEOMETRY, detail) from None
        raise Unusable(Reason.UNREADABLE, "it is not a sound NIfTI-1 file") from None
    lengths: list[int] = [*reader.GetSize(), 1, 1]
    columns, rows, slices, *further = lengths
    if prod(further) * reader.GetNumberOfComponents() > 1:
        raise Unusable(Reason.SEVERAL_SERIES, "it holds several volumes; save one a file")
    refuse_size(slices, rows, columns)
    if reader.GetMetaData("qform_code") == reader.GetMetaData("sform_code") == "0":
        raise Unusable(
            Reason.GEOMETRY, "it has neither a qform nor an sform; convert it from DICOM again"
        )
    voxel_bytes = int(reader.GetMetaData("bitpix")) // 8
    start = int(float(reader.GetMetaData("vox_offset")))
    _refuse_if_cut_short(path, start + slices * rows * columns * voxel_bytes)

    dimensions = reader.GetDimension()
    direction = np.reshape(reader.GetDirection(), (dimensions, dimensions))[:3, 2::-1]
    is_windowed = reader.GetPixelID() == sitk.sitkUInt8
    read_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    step = max(1, _PART_BYTES // (rows * columns * read_bytes))
    voxels, lowest = np.empty((slices, rows, columns), np.uint8), np.inf
    for first in range(0, slices, step):
        count = min(step, slices - first)
        reader.SetExtractIndex([0, 0, first, 0, 0][:dimensions])
        reader.SetExtractSize([columns, rows, count, 0, 0][:dimensions])
        part = reader.Execute()
        for index, level in enumerate(sitk.GetArrayViewFromImage(part), first):
            lowest = min(lowest, float(level.min()))
            voxels[index] = level if is_windowed else window(level, volume)
        del part, level
    if not (is_windowed and len(np.unique(voxels[slices // 2])) >= _MIN_GREYS):
        refuse_without_air(lowest)
    return Stack(orient(voxels, direction), is_contiguous=True)


def _refuse_if_cut_short(path: Path, expected: int) -> None:
    """ITK would fill in the rest of the scan without a word."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        if file.seek(0, os.SEEK_END) < expected:
            raise Unusable(Reason.UNREADABLE, "it is cut short; copy it again")
