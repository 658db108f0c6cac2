"""The transfer study's splits: for each seed a holdout, and folds of nested training sets.

No two seeds hold out the same patient. Their scores' sampling errors are then independent,
which is what lets the permutation test keep its level.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedcxr.config.study import Transfer
from fedcxr.errors import DataError
from fedcxr.randomness import derive_seed
from fedcxr.records import Array
from fedcxr_site.data.dataset import SiteData

_LEAST_PARTS = 5  # so that a holdout is at most a fifth of its cohort
_LEAST_HELD_OUT = 3  # films of each class
_DEFAULT_MOST_HELD_OUT = 1000


@dataclass(frozen=True)
class Fold:
    training: Array  # rows, with the classes taking turns: the first n are a balanced set
    validation: Array


@dataclass(frozen=True)
class Splits:
    holdouts: list[Array]  # by seed
    folds: list[list[Fold]]  # by seed
    sizes: dict[int, int]  # each size that was asked for, and the films that the cohort gives


def split_cohort(
    name: str, data: SiteData, study: Transfer, classes: Sequence[str], seed: int
) -> Splits:
    """`data` has test films only if its table names them. Holdouts are then dealt from those."""
    random = np.random.default_rng(derive_seed(seed, name, "transfer splits"))
    count, given = len(classes), data.rows("test")
    others = np.flatnonzero(data.splits != "test")
    if len(given):
        parts = _deal(data, given, study.seeds, random)
    else:
        share = study.seeds if study.holdout else max(study.seeds, _LEAST_PARTS)
        parts = _deal(data, others, share, random)[: study.seeds]
    parts = [_take_turns(data, part, count, random) for part in parts]
    most = min(map(len, parts))
    if most < (study.holdout or 0) // count * count or most < _LEAST_HELD_OUT * count:
        films = np.bincount(data.labels[given if len(given) else others], minlength=count)
        raise DataError(
            f"{name} has {films.min()} films of {classes[int(films.argmin())]} to hold out, which "
            f"gives each of {study.seeds} seeds a balanced holdout of only {most}. Lower "
            "`study.seeds` or `study.holdout`, or make it an extra cohort with "
            "`labels: evaluate-only`."
        )
    size = min(study.holdout or _DEFAULT_MOST_HELD_OUT, most) // count * count
    holdouts = [np.sort(part[:size]) for part in parts]

    folds = []
    for holdout in holdouts:
        working = others[~np.isin(data.patients[others], data.patients[holdout])]
        folds.append(
            [
                Fold(
                    _take_turns(data, np.setdiff1d(working, part), count, random),
                    _take_turns(data, part, count, random),
                )
                for part in _deal(data, working, study.folds, random)
            ]
        )
    most = min(len(fold.training) for row in folds for fold in row)
    sizes = {size: min(size // count * count, most) for size in study.sizes}
    # A large cohort chooses its model with no more films than one of just this size would have.
    largest = max(sizes.values())
    validating = -(-largest // (count * (study.folds - 1))) * count
    folds = [
        [Fold(fold.training[:largest], fold.validation[:validating]) for fold in row]
        for row in folds
    ]
    return Splits(holdouts, folds, sizes)


def _deal(data: SiteData, rows: Array, count: int, random: np.random.Generator) -> list[Array]:
    """Whole patients into `count` parts, each with about the same films of every class."""
    _, first, owner, films = np.unique(
        data.patients[rows], return_index=True, return_inverse=True, return_counts=True
    )
    strata, part = data.labels[rows[first]], np.empty(len(first), np.int64)
    for label in np.unique(strata):
        order = random.permutation(np.flatnonzero(strata == label))
        middles = films[order].cumsum() - films[order] / 2
        part[order] = middles * count // films[order].sum()
    return [rows[part[owner] == index] for index in range(count)]


def _take_turns(data: SiteData, rows: Array, classes: int, random: np.random.Generator) -> Array:
    """As many of `rows` as can be balanced, in a random order that cycles through the classes."""
    shuffled = random.permutation(rows)
    members = [shuffled[data.labels[shuffled] == label] for label in range(classes)]
    return np.stack([films[: min(map(len, members))] for films in members], axis=1).ravel()
