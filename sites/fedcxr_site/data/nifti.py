"""A CT scan in a NIfTI file, read by SimpleITK."""

import gzip
import os
from math import prod
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from fedcxr.config.model import Volume
from fedcxr_site.data.problems import Reason, Unusable
from fedcxr_site.data.stacks import (
    Stack,
    composition,
    orient,
    refuse_other_units,
    refuse_size,
    window,
)

# ITK holds up to three copies of what it reads, so a large file is read in parts.
_PART_BYTES = 320 * 2**20
_MIN_GREYS = 32  # With fewer, an 8-bit volume is a segmentation.
_FLOATS = ("16", "64")  # NIfTI's codes for them
_LITTLE_ENDIAN = (348).to_bytes(4, "little")  # A header opens with its own length.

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
    _refuse_without_orientation(reader)
    _refuse_what_itk_would_fill(path, reader)

    dimensions = reader.GetDimension()
    direction = np.reshape(reader.GetDirection(), (dimensions, dimensions))[:3, 2::-1]
    is_windowed = reader.GetPixelID() == sitk.sitkUInt8
    read_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    step = max(1, _PART_BYTES // (rows * columns * read_bytes))
    voxels, shares = np.empty((slices, rows, columns), np.uint8), []
    for first in range(0, slices, step):
        count = min(step, slices - first)
        reader.SetExtractIndex([0, 0, first, 0, 0][:dimensions])
        reader.SetExtractSize([columns, rows, count, 0, 0][:dimensions])
        part = reader.Execute()
        for index, level in enumerate(sitk.GetArrayViewFromImage(part), first):
            shares.append(composition(level))
            voxels[index] = level if is_windowed else window(level, volume)
        del part, level
    if not (is_windowed and len(np.unique(voxels[slices // 2])) >= _MIN_GREYS):
        refuse_other_units(shares)
    return Stack(orient(voxels, direction), is_contiguous=True)


def _refuse_without_orientation(reader: sitk.ImageFileReader) -> None:
    sform = np.array([reader.GetMetaData(f"srow_{axis}").split() for axis in "xyz"], float)
    if reader.GetMetaData("qform_code") == reader.GetMetaData("sform_code") == "0":
        cause = "it has neither a qform nor an sform"
    elif np.array_equal(sform, np.eye(4)[:3]):
        cause = "its affine is the identity, which stands in for an orientation that was lost"
    else:
        return
    raise Unusable(Reason.GEOMETRY, f"{cause}; convert it from DICOM again")


def _refuse_what_itk_would_fill(path: Path, reader: sitk.ImageFileReader) -> None:
    """Without a word, it fills in the rest of a file that is cut short, and reads NaN as water."""
    voxel_bytes = int(reader.GetMetaData("bitpix")) // 8
    start = int(float(reader.GetMetaData("vox_offset")))
    end = start + prod(reader.GetSize()) * voxel_bytes
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        if reader.GetMetaData("datatype") in _FLOATS:
            order = "<" if file.read(4) == _LITTLE_ENDIAN else ">"
            file.seek(start)
            while part := file.read(min(2**24, end - file.tell())):
                values = np.frombuffer(part, f"{order}f{voxel_bytes}", len(part) // voxel_bytes)
                if not np.isfinite(values).all():
                    raise Unusable(Reason.NOT_HOUNSFIELD, "it holds NaN; set those voxels to -1000")
        if file.seek(0, os.SEEK_END) < end:
            raise Unusable(Reason.UNREADABLE, "it is cut short; copy it again")
