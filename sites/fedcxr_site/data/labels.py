"""From what a table, folder or file name says to one of the task's classes."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from fedcxr.errors import DataError
from fedcxr_site.data.cells import fold, token
from fedcxr_site.data.problems import Reason, Unusable

THE_REST = "*"
_BETWEEN_FINDINGS = re.compile(r"[|;,]")


def label_reader(
    classes: Sequence[str], label_map: Mapping[str, str | None]
) -> Callable[[str], int]:
    """A function from a cell to its index in `classes`, which raises `Unusable` if it has none.

    A cell may hold several findings. A class's name, or a key of `label_map`, outranks "*";
    a finding mapped to None excludes the film.
    """
    indices = {token(name): index for index, name in enumerate(classes)}
    meanings: dict[str, int | None] = dict(indices)
    for finding, name in label_map.items():
        if name is not None and token(name) not in indices:
            raise DataError(
                f"`label_map` sends {finding!r} to {name!r}, which is not one of the classes "
                f"{list(classes)}."
            )
        meanings[token(finding)] = None if name is None else indices[token(name)]

    @cache
    def read(cell: str) -> int:
        parts = [cell] if token(cell) in meanings else _BETWEEN_FINDINGS.split(cell)
        findings = {token(part) for part in parts} - {""}
        if not findings:
            raise Unusable(Reason.NO_LABEL)
        if not (findings <= meanings.keys() or THE_REST in meanings):
            raise Unusable(
                Reason.UNKNOWN_LABEL,
                f"{cell!r} is not one of {list(classes)}; correct it or add it to `label_map`",
            )
        named = {meanings[finding] for finding in findings & meanings.keys() or {THE_REST}}
        if None in named:
            raise Unusable(Reason.EXCLUDED)
        if len(named) > 1:
            raise Unusable(Reason.CONFLICTING_LABELS, f"{cell!r} names more than one class")
        return next(index for index in named if index is not None)

    return read


def classes_found(cells: Iterable[str], label_map: Mapping[str, str | None]) -> list[str]:
    """The classes that the data suggests, for checking it before there is a task."""
    mapped = {token(finding) for finding in label_map}
    names = {fold(name) for name in label_map.values() if name is not None}
    if THE_REST not in mapped:
        names |= {token(cell) for cell in set(cells)} - mapped - {""}
    return sorted(names)
