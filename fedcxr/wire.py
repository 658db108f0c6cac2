"""Records as the content of Flower messages."""

import fedcxr.offline  # noqa: F401

# isort: split
import logging

from flwr.app import Array, ArrayRecord, RecordDict

from fedcxr.coding import decode, encode
from fedcxr.protocol import REPLIES, Failure
from fedcxr.records import Record, Tensors, UnreadableRecord, as_file

MESSAGE_TYPE = "train"
MAX_NUMBERS = 2**30  # that a message may inflate to
_ARRAYS = "arrays"
_RECORDS: list[type[Record]] = [*REPLIES, *REPLIES.values(), Failure]
_KINDS = {kind.__name__: kind for kind in _RECORDS}


def log_flower_errors_with(package: str) -> None:
    """Flower narrates every message. Keep its errors alone, in the form of our own log."""
    flower = logging.getLogger("flwr")
    flower.setLevel(logging.ERROR)
    flower.handlers = list(logging.getLogger(package).handlers)


class Packer:
    """A message is two flat arrays, because Flower spends an HTTP request on each.

    One is the record's text. The other holds its arrays, and is shared with the last message if
    they are the same ones, so that a round's weights are coded and held once for all sites.
    """

    def __init__(self) -> None:
        self._arrays: Tensors = {}
        self._coded: dict[str, Array] = {}

    def pack(self, record: Record) -> RecordDict:
        document, arrays = record.to_parts()
        if [*map(id, arrays.values())] != [*map(id, self._arrays.values())]:
            self._arrays, self._coded = arrays, {_ARRAYS: _flat(encode(arrays))} if arrays else {}
        parts = {type(record).__name__: _flat(as_file(document, {}))} | self._coded
        return RecordDict({"fedcxr": ArrayRecord(parts)})


def pack(record: Record) -> RecordDict:
    return Packer().pack(record)


def _flat(content: bytes) -> Array:
    return Array(dtype="uint8", shape=(len(content),), stype="safetensors", data=content)


def size(content: RecordDict) -> int:
    return sum(
        len(array.data) for held in content.array_records.values() for array in held.values()
    )


def unpack(content: RecordDict, most: int = MAX_NUMBERS) -> Record:
    try:
        parts = dict(content.array_records["fedcxr"])
        coded = parts.pop(_ARRAYS, None)
        ((name, text),) = parts.items()
        kind = _KINDS[name]
    except (KeyError, ValueError):
        raise UnreadableRecord("not a fedcxr message") from None
    return kind.from_bytes(text.data, decode(coded.data, most) if coded else None)
