"""A site's films, decoded and split, as the trainer sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from fedcxr.aggregates import UNLABELLED

SplitName = Literal["train", "validation", "test"]
NO_LABEL = UNLABELLED


class Pixels(Protocol):
    """Rows of a memory-mapped cache: `pixels[rows]` is a fresh (len(rows), size, size) array.

    For CT, where a "film" is a whole scan, it is (len(rows), depth, size, size).
    """

    def __getitem__(self, rows: NDArray[np.int64], /) -> NDArray[np.uint8]: ...


@dataclass(frozen=True)
class SiteData:
    """One entry per usable film in every array, in an order that depends on content alone."""

    names: Sequence[str]
    images: Pixels
    masks: Pixels  # 0 to 255, the share of each pixel inside the mask; zeros without one
    has_mask: NDArray[np.bool_]
    labels: NDArray[np.int64]  # index into the task's classes, or NO_LABEL
    patients: NDArray[np.int64]  # films of one patient, and their duplicates, share a number
    splits: NDArray[np.str_]  # SplitName
    columns: Mapping[str, NDArray[np.str_]]  # sex, age and other table columns; "" if missing
    left_out: Mapping[str, int]  # reason -> count; reasons are fixed words, never user text
    fingerprint: str  # changes when any pixel, used label, patient, column or split does

    def rows(self, split: SplitName) -> NDArray[np.int64]:
        return np.flatnonzero(self.splits == split)

    def count_patients(self, rows: NDArray[np.int64]) -> int:
        return len(np.unique(self.patients[rows]))
