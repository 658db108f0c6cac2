"""Validation errors in a user's words."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

_SHOWN = 10


def explain(error: ValidationError, root: type[BaseModel]) -> str:
    lines = list(dict.fromkeys(_explain(details, root) for details in error.errors()))
    return lines[0] if len(lines) == 1 else "\n  ".join(["several mistakes", *lines[:_SHOWN]])


def _explain(details: ErrorDetails, root: type[BaseModel]) -> str:
    path = [str(part) for part in details["loc"]]
    key = ".".join(path)
    match details["type"]:
        case "extra_forbidden":
            return f"unknown key `{key}`; did you mean `{_nearest(path, root)}`?"
        case "missing":
            return f"`{key}` is required"
        case "value_error":
            reason = details["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            reason = "needs keys under it, each written as `key: value`"
        case "tuple_type":
            reason = "needs a list, written as [first, second]"
        case _:
            reason = f"{details['msg']}, not {details['input']!r:.60}"
    return f"`{key}`: {reason}" if key else reason


def _nearest(path: Sequence[str], root: type[BaseModel]) -> str:
    """The likeliest key meant: a neighbour, unless the very name belongs in another section."""
    typed = path[-1].casefold().replace("-", "_")
    keys = list(_keys(root, (), path))
    neighbours = {key[-1]: key for key in keys if list(key[:-1]) == list(path[:-1])}
    everywhere = {key[-1]: key for key in keys} | neighbours
    for candidates, cutoff in ((neighbours, 0.8), (everywhere, 0.7), (neighbours, 0.0)):
        if close := difflib.get_close_matches(typed, candidates, n=1, cutoff=cutoff):
            return ".".join(candidates[close[0]])
    return ".".join(path[:-1])


def _keys(kind: Any, prefix: tuple[str, ...], path: Sequence[str]) -> Iterator[tuple[str, ...]]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (*prefix, name)
            yield from _keys(field.annotation, (*prefix, name), path)
        return
    if getattr(kind, "__origin__", None) is dict:
        under = len(path) > len(prefix) + 1 and tuple(path[: len(prefix)]) == prefix
        prefix = (*prefix, path[len(prefix)] if under else "NAME")
    for argument in get_args(kind):
        yield from _keys(argument, prefix, path)
