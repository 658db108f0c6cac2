"""A CT scan as a folder of numbered pictures, which were windowed when they were exported."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedcxr_site.data.decoding import Grey, read_picture
from fedcxr_site.data.problems import Reason, Unusable
from fedcxr_site.data.stacks import Stack, refuse_size
from fedcxr_site.data.walking import PICTURE_SUFFIXES


def read_slice_pictures(files: Sequence[Path]) -> Stack:
    pictures = _in_order([file for file in files if file.suffix.lower() in PICTURE_SUFFIXES])
    if not pictures:
        raise Unusable(Reason.NOT_IMAGE, "it holds no DICOM, NIfTI, PNG or JPEG slices")
    shape = _read(pictures[0]).shape
    refuse_size(len(pictures), *shape)
    stored = np.empty((len(pictures), *shape), np.uint16)
    for index, picture in enumerate(pictures):
        if (grey := _read(picture)).shape != shape:
            names = f"{pictures[0].name} and {picture.name}"
            raise Unusable(Reason.GEOMETRY, f"{names} differ in size; remove any that is no slice")
        stored[index] = grey
    if (high := int(stored.max())) > 255:  # The whole scan's range, so that slices stay comparable.
        low = int(stored.min())
        for level in stored:
            level[:] = np.rint((level - low) * (255 / max(high - low, 1)))
    return Stack(stored.astype(np.uint8), is_contiguous=False)


def _read(picture: Path) -> Grey:
    try:
        grey = read_picture(picture).astype(np.float32)
    except OSError:
        raise Unusable(Reason.UNREADABLE, f"{picture.name} is damaged; copy it again") from None
    if not np.array_equal(grey, grey.astype(np.uint16)):
        raise Unusable(Reason.UNREADABLE, f"{picture.name} is not an 8- or 16-bit picture")
    return grey


def _in_order(pictures: Sequence[Path]) -> list[Path]:
    """By the one number in which their names differ, so that 2 comes before 10."""
    parts = [re.split(r"(\d+)", picture.stem.casefold()) for picture in pictures]
    by_number: dict[tuple[int, ...], Path] = {}
    for picture, words in zip(pictures, parts, strict=True):
        numbers = tuple(map(int, words[1::2]))
        if picture.parent != pictures[0].parent:
            raise Unusable(Reason.SEVERAL_SERIES, "it has pictures in several folders; name one")
        if words[::2] != parts[0][::2] or numbers in by_number:
            other = by_number.get(numbers, pictures[0])
            raise _unordered(other, picture)
        by_number[numbers] = picture
    if sum(len(set(column)) > 1 for column in zip(*by_number, strict=True)) > 1:
        raise _unordered(by_number[min(by_number)], by_number[max(by_number)])
    return [by_number[numbers] for numbers in sorted(by_number)]


def _unordered(first: Path, second: Path) -> Unusable:
    return Unusable(
        Reason.GEOMETRY,
        f"{first.name} and {second.name} are not numbered as slices of one scan; "
        "their names must differ in one number alone",
    )
