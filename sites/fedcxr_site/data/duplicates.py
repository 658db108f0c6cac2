"""Finding one film twice, after re-encoding, resizing or a change of contrast.

All chests share their coarse shape, so the usual 64-bit perceptual hash merges different patients.
The signature here is the signs of 1,024 finer cosine coefficients, which describe where the ribs
and vessels lie: different films agree on little more than half of them, and copies on nearly all.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

THUMBNAIL_SIZE = 128
_FREQUENCIES = np.arange(4, 36)
BITS = len(_FREQUENCIES) ** 2
MAX_DIFFERING_BITS = BITS // 6
# In a larger bucket each film meets only this many others, which bounds the work on a flood of
# copies; they are still tied together through their neighbours.
_MAX_NEIGHBOURS = 128

_position = (np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE
# The taper mutes the margins, whose borders and lettering a scanner repeats on every film.
_TAPER = np.sin(np.pi * _position)
_BASIS = (np.cos(np.pi * np.outer(_FREQUENCIES, _position)) * _TAPER).astype(np.float32)
# Neighbouring coefficients are correlated; a stride spreads each band over the spectrum.
_BIT_ORDER = np.arange(BITS) * 331 % BITS


def signature(thumbnail: NDArray[np.float32]) -> bytes:
    # Eight frequencies at a time: for more, BLAS would start its own threads under the decoding
    # threads, and run 20 times slower.
    centred = thumbnail - thumbnail.mean()
    coefficients = _BASIS.reshape(-1, 8, THUMBNAIL_SIZE) @ centred @ _BASIS.T
    return np.packbits(coefficients.ravel()[_BIT_ORDER] > 0).tobytes()


def near_duplicates(signatures: Sequence[bytes]) -> list[tuple[int, int]]:
    """Pairs (i, j), i < j, that connect each group of copies.

    Only films that agree on one of 64 bands of 16 bits are compared (locality-sensitive hashing).
    A pair that differs in a tenth of its bits is missed twice in a million.
    """
    words = np.frombuffer(b"".join(signatures), dtype=np.uint64).reshape(-1, BITS // 64)
    halves = words[:, : BITS // 128].copy()
    group = np.arange(len(words))
    pairs: set[tuple[int, int]] = set()
    for band in words.view(np.uint16).T.copy():
        order = np.argsort(band, kind="stable")
        keys, ordered = band[order], halves.take(order, axis=0)
        starts = np.arange(len(keys))
        for gap in range(1, _MAX_NEIGHBOURS + 1):
            starts = starts[starts + gap < len(keys)]
            starts = starts[keys[starts] == keys[starts + gap]]
            if not len(starts):
                break
            # Half of the bits rule out nearly every pair.
            close = starts[_are_close(ordered, starts, starts + gap)]
            close = close[_are_close(words, order[close], order[close + gap])]
            close = close[group[order[close]] != group[order[close + gap]]]
            if len(close):
                first, second = order[close], order[close + gap]
                pairs.update(zip(first.tolist(), second.tolist(), strict=True))
                group = connect(group, first, second)
    return sorted(pairs)


def _are_close(
    words: NDArray[np.uint64], first: NDArray[np.int64], second: NDArray[np.int64]
) -> NDArray[np.bool_]:
    differences = words.take(first, axis=0) ^ words.take(second, axis=0)
    counts = np.einsum("ij->i", np.bitwise_count(differences), dtype=np.uint16)
    return np.asarray(counts <= MAX_DIFFERING_BITS)


def connect(
    group: NDArray[np.int64], first: NDArray[np.int64], second: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Merge the groups of each first[k] and second[k]. A group's number is its lowest member."""
    # SciPy has this, but importing its graph module takes longer than loading a small site.
    group = group.copy()
    while not np.array_equal(group[first], group[second]):
        ends = group[first], group[second]
        np.minimum.at(group, np.maximum(*ends), np.minimum(*ends))
        while not np.array_equal(group[group], group):
            group = group[group]
    return group
