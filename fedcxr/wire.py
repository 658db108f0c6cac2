"""Records as the content of Flower messages."""

import fedcxr.offline  # noqa: F401

# isort: split
import logging

from flwr.app import Array, ArrayRecord, RecordDict

from fedcxr.protocol import REPLIES, Failure
from fedcxr.records import Record, UnreadableRecord

MESSAGE_TYPE = "train"
_RECORDS: list[type[Record]] = [*REPLIES, *REPLIES.values(), Failure]
_KINDS = {kind.__name__: kind for kind in _RECORDS}


def log_flower_errors_with(package: str) -> None:
    """Flower narrates every message. Keep its errors alone, in the form of our own log."""
    flower = logging.getLogger("flwr")
    flower.setLevel(logging.ERROR)
    flower.handlers = list(logging.getLogger(package).handlers)


def pack(record: Record) -> RecordDict:
    """One flat array, because Flower spends an HTTP request on each."""
    content = record.to_bytes()
    array = Array(dtype="uint8", shape=(len(content),), stype="safetensors", data=content)
    return RecordDict({"fedcxr": ArrayRecord({type(record).__name__: array})})


def size(content: RecordDict) -> int:
    return sum(
        len(array.data) for held in content.array_records.values() for array in held.values()
    )


def unpack(content: RecordDict) -> Record:
    try:
        ((name, array),) = content.array_records["fedcxr"].items()
        kind = _KINDS[name]
    except (KeyError, ValueError):
        raise UnreadableRecord("not a fedcxr message") from None
    return kind.from_bytes(array.data)
