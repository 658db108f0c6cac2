"""A CT scan among DICOM files: which series it is, and where each slice lies."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from fedcxr.config.model import Volume
from fedcxr_site.data import cells
from fedcxr_site.data.decoding import Header, Skipped
from fedcxr_site.data.dicom import header_of, open_dicom, stored_pixels, text
from fedcxr_site.data.problems import Reason, Unusable
from fedcxr_site.data.stacks import (
    MAX_TILT,
    MIN_SLICES,
    Stack,
    composition,
    orient,
    refuse_other_units,
    refuse_size,
    window,
)

_SAME_PLACE = 0.01  # mm
_SAME_DIRECTION = 0.01
# What tells series apart when de-identification has blanked or scrambled their UIDs.
_SERIES_KEYS = ("SeriesNumber", "SeriesDescription", "ConvolutionKernel", "Rows", "Columns")
_SCOUTS = {"LOCALIZER", "SCOUT", "TOPOGRAM"}
_REPORTS = {"SCREEN", "PROT"}  # GE's saved screens, and Siemens' patient protocol
_PROJECTIONS = {"MIP", "MINIP", "VRT"}
_TRACKING = re.compile(r"monitor|bolus|smart ?prep|sure ?start|tracker|locator", re.IGNORECASE)


@dataclass(frozen=True)
class Slice:
    path: Path
    frame: int | None
    shape: tuple[int, int]
    position: NDArray[np.float64]  # of the first pixel, in mm
    axes: NDArray[np.float64]  # rows: the normal, down the image, across it
    pixel: tuple[float, ...]  # its height and width, in mm, if they are given
    slope: float
    intercept: float

    @property
    def level(self) -> float:
        return float(self.position @ self.axes[0])


@dataclass
class Series:
    number: str
    description: str
    image_type: set[str]
    header: Header
    slices: list[Slice]

    @property
    def is_derived(self) -> bool:
        return "DERIVED" in self.image_type

    @property
    def is_by_product(self) -> bool:
        """Made beside the scan. An export with a folder for each series has these on their own."""
        return bool(
            (self.image_type | _words(self.description)) & _PROJECTIONS
            or (self.is_derived and not self.is_axial)
            or (self.length <= _SAME_PLACE and _TRACKING.search(self.description))
        )

    @property
    def length(self) -> float:
        normal = self.slices[0].axes[0]
        return float(np.ptp([part.position @ normal for part in self.slices]))

    @property
    def is_axial(self) -> bool:
        return bool(abs(self.slices[0].axes[0, 2]) >= np.cos(np.radians(MAX_TILT)))

    def is_called(self, word: str) -> bool:
        if word.isdecimal():
            return cells.token(word) == cells.token(self.number)
        return cells.fold(word) in cells.fold(self.description)

    def __str__(self) -> str:
        return f"series {self.number or '?'} {self.description!r} ({len(self.slices)} slices)"


def read_series(files: Sequence[Path], volume: Volume, wanted: Sequence[str]) -> Stack:
    """`wanted` are numbers or words of descriptions, of which the first that fits decides."""
    series = _choose(_gather(files), wanted)
    refuse_size(len(series.slices), *series.slices[0].shape)
    opened = lru_cache(maxsize=1)(open_dicom)

    def units(part: Slice) -> NDArray[np.float32]:
        try:
            stored = stored_pixels(opened(part.path), part.frame)
        except (ValueError, RuntimeError, OSError):
            raise _damaged(part.path) from None
        return np.asarray(stored * np.float32(part.slope) + np.float32(part.intercept))

    slices: list[Slice] = []
    for part in sorted(series.slices, key=lambda part: part.level):
        if not slices or part.level - slices[-1].level > _SAME_PLACE:
            slices.append(part)
        elif not np.array_equal(units(part), units(slices[-1])):  # A mere copy does no harm.
            raise Unusable(
                Reason.GEOMETRY,
                f"{slices[-1].path.name} and {part.path.name} are different slices at one "
                "position; export one acquisition",
            )
    refuse_size(len(slices), *slices[0].shape)
    _refuse_gaps(slices)
    _refuse_zoom(slices)
    voxels, shares = np.empty((len(slices), *slices[0].shape), np.uint8), []
    for index, level in enumerate(map(units, slices)):
        voxels[index] = window(level, volume)
        shares.append(composition(level))
    refuse_other_units(shares)
    return Stack(orient(voxels, slices[0].axes.T), is_contiguous=True, header=series.header)


def _damaged(file: Path) -> Unusable:
    return Unusable(Reason.UNREADABLE, f"{file.name} is damaged; export it again")


def _gather(files: Sequence[Path]) -> list[Series]:
    """Every CT series, without scouts, dose reports and the like."""
    found: list[tuple[str, tuple[str, ...], Series]] = []
    unplaced: list[Unusable] = []
    for file in files:
        try:
            dataset = open_dicom(file)
            header = header_of(dataset)
            if not (skipped := _why_no_slice(dataset)):
                key = tuple(text(dataset, keyword) for keyword in _SERIES_KEYS)
                one = Series(key[0], key[1], _image_type(dataset), header, _slices(file, dataset))
                found.append((text(dataset, "SeriesInstanceUID"), key, one))
        except Unusable as error:
            if "DERIVED" not in _image_type(dataset):
                raise
            unplaced.append(error)  # A curved reformat or a rendering, unless it is all there is.
        except MemoryError:
            raise
        except Exception:  # pydicom raises every kind of error on a damaged file.
            raise _damaged(file) from None
    if not found:
        raise unplaced[0] if unplaced else Skipped(Reason.NOT_CT, skipped, header)

    single = [uid for uid, _, one in found if len(one.slices) == 1]
    is_scrambled = len(set(single)) == len(single) >= MIN_SLICES
    by_key: dict[Any, list[Series]] = defaultdict(list)
    for uid, key, one in found:
        alike = by_key["" if is_scrambled else uid, key, one.header["patient_id"]]
        axes = one.slices[0].axes
        if same := next((other for other in alike if _parallel(other.slices[0].axes, axes)), None):
            same.slices += one.slices
        else:
            alike.append(one)
    return [series for alike in by_key.values() for series in alike]


def _parallel(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    return bool(np.abs(first - second).max() < _SAME_DIRECTION)


def _image_type(dataset: Dataset) -> set[str]:
    return _words(str(dataset.get("ImageType") or ""))


def _words(phrase: str) -> set[str]:
    return set(re.findall("[A-Z]+", phrase.upper()))


def _why_no_slice(dataset: Dataset) -> str:
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if kind and "Image" not in kind.name and "PixelData" not in dataset:
        return str(kind.name)
    if (modality := text(dataset, "Modality").upper()) not in ("CT", ""):
        return f"modality {modality!r}"
    if "PixelData" not in dataset:
        raise ValueError("the file ends early")
    if _image_type(dataset) & _SCOUTS:
        return "a scout view"
    is_capture = kind and "Secondary" in kind.name and "ImagePositionPatient" not in dataset
    if is_capture or dataset.get("SamplesPerPixel", 1) > 1 or _image_type(dataset) & _REPORTS:
        return "a picture of a screen or a report"
    return ""


def _slices(file: Path, dataset: Dataset) -> list[Slice]:
    """An enhanced CT file says of each frame what a plain one says of itself."""
    frames = int(dataset.get("NumberOfFrames") or 1)
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    if frames > 1 and len(own) != frames:
        detail = f"{file.name} does not say where each frame lies; export one slice a file"
        raise Unusable(Reason.MULTI_FRAME, detail)

    def about(frame: int, sequence: str) -> Dataset:
        groups = (*own[frame : frame + 1], *shared)
        return next((group[sequence][0] for group in groups if group.get(sequence)), dataset)

    slices: list[Slice] = []
    for frame in range(frames):
        position = about(frame, "PlanePositionSequence").get("ImagePositionPatient")
        cosines = about(frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
        across, down = np.array(cosines or [0] * 6, float).reshape(2, 3)
        axes = np.array([np.cross(across, down), down, across])
        if not (position and _parallel(axes @ axes.T, np.eye(3))):
            detail = f"{file.name} has no position or orientation; export it with both"
            raise Unusable(Reason.GEOMETRY, detail)
        if slices and not _parallel(axes, slices[0].axes):
            raise Unusable(Reason.GEOMETRY, f"the frames of {file.name} are not parallel")
        scale = about(frame, "PixelValueTransformationSequence")
        slices.append(
            Slice(
                file,
                frame if frames > 1 else None,
                (dataset.Rows, dataset.Columns),
                np.array(position, float),
                axes,
                tuple(about(frame, "PixelMeasuresSequence").get("PixelSpacing") or ()),
                float(scale.get("RescaleSlope") or 1),
                float(scale.get("RescaleIntercept") or 0),
            )
        )
    return slices


def _choose(found: list[Series], wanted: Sequence[str]) -> Series:
    """The original axial series that covers the chest, if there is only one such."""
    stacks = [one for one in found if len(one.slices) >= MIN_SLICES and one.length] or found
    for key in ("patient_id", "study_uid"):
        if len({one.header[key] for one in stacks} - {""}) > 1:
            detail = "it holds several patients or studies; give each scan a folder of its own"
            raise Unusable(Reason.SEVERAL_SERIES, detail)
    first = stacks[0]
    numbers = [word for word in wanted if word.isdecimal()]
    stacks = [one for one in stacks if not one.is_by_product or any(map(one.is_called, numbers))]
    if not stacks:
        detail = f"{first} is a reformat, a projection or bolus tracking"
        raise Skipped(Reason.OTHER_SERIES, detail, first.header)
    if wanted:
        called = ([one for one in stacks if one.is_called(word)] for word in wanted)
        if not (named := next(filter(None, called), None)):
            detail = f"it has {', '.join(map(str, stacks[:5]))}"
            raise Skipped(Reason.OTHER_SERIES, detail, stacks[0].header)
        stacks = named
    stacks = [one for one in stacks if cells.is_chest(one.header["body_part"])] or stacks
    stacks = [one for one in stacks if one.is_axial] or stacks
    longest = max(one.length for one in stacks)
    stacks = [one for one in stacks if one.length >= longest / 2]
    stacks = [one for one in stacks if not one.is_derived] or stacks
    if len(stacks) > 1:
        raise Unusable(
            Reason.SEVERAL_SERIES,
            f"it could be {' or '.join(map(str, stacks[:5]))}; set `series` to a number or to a "
            "word of the description, or give each series a folder of its own",
        )
    return stacks[0]


def _refuse_zoom(slices: Sequence[Slice]) -> None:
    for first, second in pairwise(part for part in slices if part.pixel):
        if not np.allclose(first.pixel, second.pixel, rtol=0.01):
            raise Unusable(
                Reason.GEOMETRY,
                f"{first.path.name} and {second.path.name} differ in the size of their pixels; "
                "export one reconstruction",
            )


def _refuse_gaps(slices: Sequence[Slice]) -> None:
    gaps = np.diff([part.level for part in slices])
    usual = np.median(gaps)
    if abs(gaps[worst := int(np.abs(gaps - usual).argmax())] - usual) > usual / 4:
        raise Unusable(
            Reason.GEOMETRY,
            f"{slices[worst].path.name} and {slices[worst + 1].path.name} are {gaps[worst]:.3g} mm "
            f"apart, and most slices {usual:.3g} mm; export the whole series again",
        )
