"""A message's arrays as bytes, without loss. Those that were rounded take few.

The bytes are a safetensors file. An array whose values are small multiples of a power of two is
kept as those multiples, in one deflated stream with the others of its kind.
"""

import json
import math
import zlib

import numpy as np
import safetensors.numpy
from pydantic import Field, NonNegativeInt, TypeAdapter
from safetensors import SafetensorError

from fedcxr.methods.rounding import finest_exponent
from fedcxr.records import Array, Record, Tensors, UnreadableRecord

_CODES, _LAYOUT = "codes", "layout"
_GLANCE = 64  # numbers, which rule out nearly every array that was not rounded


class _Coded(Record):
    exponent: int = Field(ge=-126, le=127)
    shape: tuple[NonNegativeInt, ...] = Field(max_length=8)


_Layout = TypeAdapter(dict[str, _Coded])


def encode(arrays: Tensors) -> bytes:
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # Huffman codes, and runs of zeros
    plain, layout, stream = {}, {}, []
    for key, array in arrays.items():
        if coded := _as_multiples(array):
            layout[key] = {"exponent": coded[0], "shape": array.shape}
            stream.append(deflate.compress(coded[1].tobytes()))
        else:
            plain[key] = array
    if layout:
        plain[_CODES] = np.frombuffer(b"".join([*stream, deflate.flush()]), np.uint8)
        plain[_LAYOUT] = np.frombuffer(json.dumps(layout, separators=(",", ":")).encode(), np.uint8)
    return safetensors.numpy.save(plain)


def decode(content: bytes, most: int) -> Tensors:
    """Refuses, before inflating anything, bytes that would come to over `most` numbers."""
    try:
        arrays = safetensors.numpy.load(content)
        if _LAYOUT not in arrays:
            return arrays
        layout = _Layout.validate_json(arrays.pop(_LAYOUT).tobytes())
        sizes = [math.prod(coded.shape) for coded in layout.values()]
        if (total := sum(sizes)) > most:
            raise ValueError("too many numbers")
        inflate = zlib.decompressobj()
        codes = np.frombuffer(inflate.decompress(arrays.pop(_CODES).tobytes(), total + 1), np.int8)
        if len(codes) != total or not inflate.eof:
            raise ValueError("the codes do not fit their layout")
        parts = np.split(codes, np.cumsum(sizes[:-1], dtype=np.int64))
        for (key, coded), part in zip(layout.items(), parts, strict=True):
            arrays[key] = _values(coded.exponent, part).reshape(coded.shape)
    except (SafetensorError, zlib.error, KeyError, ValueError) as error:
        raise UnreadableRecord("not readable arrays") from error
    return arrays


def _values(exponent: int, codes: Array) -> Array:
    return codes * np.float32(2.0**exponent)


def _as_multiples(array: Array) -> tuple[int, Array] | None:
    """An exponent and int8 codes, if they give back every bit of `array`."""
    flat = array.ravel()
    # Such a multiple has at most seven significant bits.
    if flat.dtype != np.float32 or (flat[:_GLANCE].view(np.uint32) & 0xFFFF).any():
        return None
    if not (peak := float(np.abs(flat).max(initial=0))) < math.inf:
        return None
    exponent = finest_exponent(peak or 1.0)
    codes = (flat / 2.0**exponent).astype(np.int8)
    if not np.array_equal(_values(exponent, codes).view(np.uint32), flat.view(np.uint32)):
        return None
    # At the coarsest step that fits, all arrays use the same few codes.
    used = int(np.bitwise_or.reduce(codes)) or 1
    spare = (used & -used).bit_length() - 1
    return exponent + spare, codes >> spare
