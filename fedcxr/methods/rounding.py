"""Rounding a tensor to a few levels, so that it takes about three bits a number on the wire.

This is the only step that loses anything. `fedcxr.coding` then stores the result exactly.
"""

import math
from collections.abc import Collection

import numpy as np

from fedcxr.records import Array, Tensors

LEVELS = 127  # on each side of zero
_STEP = 0.5  # of the root mean square, to the nearest power of two
_SMALL = 1024  # A tensor with fewer numbers costs little, so it gets every level.


def finest_exponent(peak: float) -> int:
    """Of the smallest power of two whose multiples reach `peak` within the levels."""
    return max(math.ceil(math.log2(peak / LEVELS)), -126)


def round_tensor(array: Array) -> Array:
    """Multiples of one power of two. Non-finite values are left for the server to refuse."""
    peak = float(np.abs(array).max(initial=0))
    if not 0 < peak < math.inf:
        return array
    exponent = finest_exponent(peak)
    if array.size >= _SMALL:
        spread = peak * math.sqrt(np.square(array / peak).mean())
        exponent = max(exponent, round(math.log2(_STEP * spread)))
    step = 2.0**exponent
    return np.asarray(np.rint(array / step) * step + 0.0)  # The sum turns -0 into 0.


def rounded(tensors: Tensors, names: Collection[str]) -> Tensors:
    """`tensors`, with those of them in `names` rounded."""
    return {name: round_tensor(t) if name in names else t for name, t in tensors.items()}


def moved_by(start: Tensors, moves: Tensors) -> Tensors:
    """The server and the sites both call this, and so hold the same weights to the bit."""
    return {name: np.asarray(start[name] + move) for name, move in moves.items()}
