"""What every reader of CT scans shares: limits, the window, and the one orientation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedcxr.config.model import Volume
from fedcxr_site.data.decoding import Header
from fedcxr_site.data.problems import Reason, Unusable

MIN_SLICES = 3
MAX_VOXELS = 1024**3
MAX_TILT = 30  # degrees
# In HU. They avoid the values that pad the field of view, such as -2000, which prove nothing.
_RANGES = ((-1400, -500), (-300, np.inf), (-1950, -1550))
_MIN_AIR = 0.01


@dataclass(frozen=True)
class Stack:
    voxels: NDArray[np.uint8]  # (slices, rows, columns), windowed and oriented
    is_contiguous: bool  # Pictures may be any selection of a scan's slices.
    header: Header = field(default_factory=dict)


def refuse_size(slices: int, rows: int, columns: int) -> None:
    if slices * rows * columns > MAX_VOXELS:
        detail = f"{columns} x {rows} x {slices} is over {MAX_VOXELS:,} voxels"
        raise Unusable(Reason.TOO_LARGE, detail)
    if min(slices, rows, columns) < MIN_SLICES:
        raise Unusable(
            Reason.FEW_SLICES, f"a scan needs {MIN_SLICES}; give the folder with all of its slices"
        )


def composition(units: NDArray[Any]) -> NDArray[np.float64]:
    """A slice's shares of air, of tissue, and of what lung becomes if it is rescaled twice."""
    sample = units[::2, ::2].astype(np.float32)
    counts = [np.count_nonzero((sample >= low) & (sample <= high)) for low, high in _RANGES]
    return np.array(counts) / sample.size


def refuse_other_units(compositions: Sequence[NDArray[np.float64]]) -> None:
    air, tissue, sunken = np.mean(compositions, 0)
    if air < _MIN_AIR:
        cause = "next to nothing in it is near -1000, as air is"
    elif sunken > tissue:
        cause = "its air is near -2000, as if it was rescaled twice"
    else:
        return
    raise Unusable(Reason.NOT_HOUNSFIELD, f"{cause}; export the scan itself, in Hounsfield units")


def window(units: NDArray[Any], volume: Volume) -> NDArray[np.uint8]:
    """From Hounsfield units to 0 to 255."""
    low = volume.window_level - volume.window_width / 2
    grey = (units.astype(np.float32) - low) * (255 / volume.window_width)
    return np.asarray(np.rint(grey.clip(0, 255)), dtype=np.uint8)


def orient(voxels: NDArray[np.uint8], direction: NDArray[np.float64]) -> NDArray[np.uint8]:
    """A view whose axes run to the patient's feet, back and left.

    The columns of `direction` are the unit vectors of the axes of `voxels`, in DICOM's frame
    (left, back, head). A slightly tilted scan keeps its slices as they were taken.
    """
    nearest = np.abs(direction).argmax(1)
    cosines = direction[np.arange(3), nearest]
    if np.abs(cosines).min() < np.cos(np.radians(MAX_TILT + 0.01)):
        raise Unusable(
            Reason.GEOMETRY,
            f"it is over {MAX_TILT}° from the body's axes; export an axial reconstruction",
        )
    left, back, head = (1 if cosine > 0 else -1 for cosine in cosines)
    return voxels.transpose(nearest[::-1])[::-head, ::back, ::left]
