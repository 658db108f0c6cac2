"""Typed values with arrays in them, and their one form on the wire and on disk.

A record is stored as a safetensors file: its arrays, and one more holding the rest as JSON.
Nothing is ever unpickled.
"""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)


def _set_aside(array: NDArray[Any], info: SerializationInfo) -> Any:
    if info.context is None:
        return array
    key = str(len(info.context))
    info.context[key] = np.asarray(array, order="C")
    return key


def _take_back(value: Any, info: ValidationInfo) -> NDArray[Any]:
    array = (info.context or {}).get(value) if isinstance(value, str) else value
    if not isinstance(array, np.ndarray | np.generic):
        raise ValueError("expected an array")
    return np.asarray(array)


Array = Annotated[NDArray[Any], PlainValidator(_take_back), PlainSerializer(_set_aside)]
Tensors = dict[str, Array]


class UnreadableRecord(ValueError):
    """The bytes are damaged, or are another kind of record."""


def as_file(document: bytes, arrays: Tensors) -> bytes:
    return safetensors.numpy.save(arrays | {"document": np.frombuffer(document, np.uint8)})


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def to_parts(self) -> tuple[bytes, Tensors]:
        """JSON, and the arrays that it refers to."""
        arrays: Tensors = {}
        return json.dumps(self.model_dump(context=arrays)).encode(), arrays

    def to_bytes(self) -> bytes:
        return as_file(*self.to_parts())

    @classmethod
    def from_bytes(cls, content: bytes, apart: Tensors | None = None) -> Self:
        """`apart` holds any arrays that were kept out of the file."""
        try:
            arrays = (apart or {}) | safetensors.numpy.load(content)
            return cls.model_validate(json.loads(arrays.pop("document").tobytes()), context=arrays)
        except (safetensors.SafetensorError, KeyError, ValueError, RecursionError) as error:
            raise UnreadableRecord(f"not a readable {cls.__name__}") from error

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def walk(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every value inside a record, itself included, with its dotted path."""
    yield path, value
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, BaseModel | dict):
        for key, child in dict(value).items():
            yield from walk(child, f"{path}.{key}" if path else str(key))
