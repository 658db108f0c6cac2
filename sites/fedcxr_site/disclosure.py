"""Which classes and groups of the test films may be scored apart.

What is withheld can be had by subtracting the rest from the whole. So whatever is left over must
itself be nobody, or enough patients; if it is not, the smallest of the rest is withheld with it.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from fedcxr.config.methods import MISSING
from fedcxr.config.policy import Policy
from fedcxr.records import Array

Key = TypeVar("Key")


class Disclosure:
    """Sets of films are boolean masks."""

    def __init__(self, labels: Array, patients: Array, policy: Policy) -> None:
        self._labels, self._patients = labels, patients
        self._group_minimum = policy.min_patients
        self._class_minimum = policy.min_patients_per_scored_class
        self._everyone = np.ones(len(labels), bool)
        self.classes = self._classes_in(self._everyone, np.unique(labels).tolist())

    def groups(self, columns: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
        """A column is withheld if, beside the earlier ones, it would split off a few patients."""
        released, known = dict[str, dict[str, Array]](), list[Array]()
        for column, values in columns.items():
            names, films = np.unique(values, return_counts=True)
            large = names[films >= self._group_minimum].tolist()
            parts = {name: values == name for name in large}
            groups = {
                name: parts[name]
                for name in self._releasable(parts, self._everyone, self._group_minimum)
            }
            sets = [*groups.values(), ~self._union(groups.values())]
            sets += [~films for films in sets]
            echoes = any(self._few(a ^ b, self._group_minimum) for a in sets for b in known)
            if echoes or not groups.keys() - {MISSING}:
                continue
            together = [films for one in (*released.values(), groups) for films in one.values()]
            if not self._single_out(together):
                released[column] = groups
                known += sets
        return released

    def classes_by_group(self, groups: Mapping[str, Array]) -> dict[str, list[int]]:
        """The classes that each group of one column may be scored by."""
        shown = dict.fromkeys(groups, self.classes)
        while True:
            shown = {name: self._classes_in(groups[name], shown[name]) for name in groups}
            for label in self.classes:
                holders = [name for name in groups if label in shown[name]]
                rest, is_case = (
                    ~self._union(groups[name] for name in holders),
                    self._labels == label,
                )
                if any(self._few(rest & side, self._class_minimum) for side in (is_case, ~is_case)):
                    smallest = min(holders, key=lambda name: self._size(groups[name]))
                    shown[smallest] = [other for other in shown[smallest] if other != label]
                    break
            else:
                return shown

    def _single_out(self, groups: Iterable[Array]) -> bool:
        """Whether any sum or difference of these and the whole leaves one small cell.

        A cell is the films that are in just the same groups. It can be solved for exactly when its
        leverage is 1.
        """
        members = np.stack([self._everyone, *groups], axis=1)
        cells, cell_of = np.unique(members, axis=0, return_inverse=True)
        leverage = (cells * np.linalg.pinv(1.0 * cells, 1e-9).T).sum(1)
        solved = np.flatnonzero(leverage > 1 - 1e-9)
        return any(self._few(cell_of == cell, self._group_minimum) for cell in solved)

    def _classes_in(self, films: Array, among: Iterable[int]) -> list[int]:
        parts = {label: films & (self._labels == label) for label in among}
        return self._releasable(parts, films, self._class_minimum)

    def _releasable(self, parts: Mapping[Key, Array], whole: Array, minimum: int) -> list[Key]:
        sizes = {key: self._size(films) for key, films in parts.items()}
        kept = [key for key in parts if sizes[key] >= minimum]
        if kept and self._few(whole & ~self._union(parts[key] for key in kept), minimum):
            kept.remove(min(kept, key=sizes.__getitem__))
        return kept

    def _union(self, sets: Iterable[Array]) -> Array:
        return np.asarray(np.any([~self._everyone, *sets], axis=0))

    def _size(self, films: Array) -> int:
        return len(np.unique(self._patients[films]))

    def _few(self, films: Array, minimum: int) -> bool:
        return 0 < self._size(films) < minimum
