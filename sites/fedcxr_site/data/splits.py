"""Training, validation and test sets: by patient, stratified, and stable as films arrive."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fedcxr.config.data import Part, Split
from fedcxr.errors import DataError
from fedcxr.files import cache_folder, write_atomically
from fedcxr_site.data.dataset import SplitName

Ledger = Mapping[str, SplitName]
"""A patient's hashed key to the split that they were given."""

# When a new film ties two patients together, what has been trained on must not be tested on.
_PRECEDENCE: tuple[SplitName, ...] = ("train", "validation", "test")


@dataclass(frozen=True, slots=True)
class Patient:
    keys: Sequence[str]  # several where duplicates tie patients together
    stratum: int
    given: SplitName | None = None


def assign(
    patients: Sequence[Patient], shares: Split, seed: int, past: Ledger
) -> tuple[list[SplitName], Ledger]:
    """Each patient's split, and the ledger with them in it.

    Given and past splits stand. In each stratum, the rest are ordered by a seeded hash and fill
    what test and validation lack of their shares. A held-out split that is given for anyone gets
    nobody else; validation, if given for nobody, may draw on patients given as training.
    """
    named = {patient.given for patient in patients}
    held_out: dict[SplitName, float] = {"test": shares.test, "validation": shares.validation}
    drawn = {name: share for name, share in held_out.items() if name not in named}
    choices: dict[SplitName | None, list[SplitName]] = {
        None: ["train", *drawn],
        "train": ["train", "validation"] if "validation" in drawn else ["train"],
        "validation": ["validation"],
        "test": ["test"],
    }
    hashes = [[_hash(seed, key) for key in patient.keys] for patient in patients]
    splits: dict[int, SplitName] = {}
    strata = defaultdict(list)
    for index, patient in enumerate(patients):
        strata[patient.stratum].append(index)
        allowed = choices[patient.given]
        before = {past[key] for key in hashes[index] if key in past}.intersection(allowed)
        if before or len(allowed) == 1:
            splits[index] = min(before or allowed, key=_PRECEDENCE.index)

    for members in strata.values():
        filled = Counter(splits[index] for index in members if index in splits)
        members.sort(key=lambda index: (patients[index].given is not None, min(hashes[index])))
        for name, share in drawn.items():
            free = [i for i in members if i not in splits and name in choices[patients[i].given]]
            lacking = int(share * len(members) + 0.5) - filled[name]
            splits |= dict.fromkeys(free[: max(lacking, 0)], name)

    result = [splits.get(index, "train") for index in range(len(patients))]
    now = {key: name for keys, name in zip(hashes, result, strict=True) for key in keys}
    return result, {**past, **now}


def assign_stably(
    patients: Sequence[Patient],
    shares: Split,
    seed: int,
    *,
    location: Path,
    stratified: bool,
    remember: bool,
    part: Part | None = None,
) -> list[SplitName]:
    """`assign`, with the ledger of earlier runs on the data at `location`."""
    given = sorted({patient.given for patient in patients if patient.given})
    where = f"{location} {part.model_dump_json()}" if part else str(location)
    name = _hash(seed, repr((where, shares.validation, shares.test, stratified, given)))
    path = cache_folder() / "splits" / f"{name}.json"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.parent / "lock"):
        try:
            past = dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError):
            raise DataError(
                f"The record of past splits, {path}, is damaged. Restore it, or delete it to "
                "split the patients afresh."
            ) from None
        splits, ledger = assign(patients, shares, seed, past)
        if remember and ledger != past:
            write_atomically(path, json.dumps(ledger))
    return splits


def _hash(seed: int, key: str) -> str:
    return hashlib.sha256(ascii((seed, key)).encode()).hexdigest()[:20]
