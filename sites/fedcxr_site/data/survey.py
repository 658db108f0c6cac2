"""Reading everything that a site holds, and sorting it into usable films and problems."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from fedcxr.config.data import DataSource, LabelUse, Part, Split
from fedcxr.config.model import Volume
from fedcxr.config.run import Site
from fedcxr.errors import ConfigError, DataError
from fedcxr_site.data import cells
from fedcxr_site.data.cache import NO_SLOT, Cache, Reading, persistent_cache
from fedcxr_site.data.dataset import NO_LABEL, Pixels, SplitName
from fedcxr_site.data.decoding import decode_mask
from fedcxr_site.data.duplicates import connect, near_duplicates
from fedcxr_site.data.formats import format_for
from fedcxr_site.data.labels import classes_found, label_reader
from fedcxr_site.data.listing import Entry, Finder, Listing, list_films
from fedcxr_site.data.parts import Person, select_part
from fedcxr_site.data.problems import Problem, Reason, Unusable, place
from fedcxr_site.data.splits import Patient, assign_stably
from fedcxr_site.data.tables import KNOWN_COLUMNS


class NoLabels(DataError):
    """The data names no labels at all."""


@dataclass(slots=True)
class Film:
    entry: Entry
    image: Reading
    label: int
    patient_id: str  # empty if nothing names the patient
    given_split: SplitName | None
    mask: Reading | None = None
    patient_key: str = field(init=False)

    def __post_init__(self) -> None:
        # Never the file's name, which changes with the folder and may hold the label.
        if self.patient_id:
            self.patient_key = f"patient {self.patient_id}"
        elif study := self.image.header.get("study_uid"):
            self.patient_key = f"study {study}"
        else:
            self.patient_key = f"film {self.image.digest.hex()}"


@dataclass(frozen=True)
class Survey:
    location: Path
    classes: Sequence[str]
    labels: LabelUse
    films: Sequence[Film]  # ordered by content
    patients: Sequence[Sequence[int]]  # the films of each, tied together by any duplicates
    columns: Mapping[str, Sequence[str]]
    images: Pixels
    masks: Pixels
    problems: Sequence[Problem]
    near_duplicates: Sequence[tuple[str, str]]
    noun: Literal["film", "scan"]
    part: Part | None

    @property
    def suggests_ct(self) -> bool:
        return any(problem.suggests_ct for problem in self.problems)

    @property
    def faults(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.reason.is_fault]

    def split(self, shares: Split, seed: int, *, remember: bool) -> list[SplitName]:
        """Each film's split. A patient with several labels counts under the rarest."""
        stratified = self.labels == "train"
        counts = Counter(film.label for film in self.films)
        patients = []
        for rows in self.patients:
            films = [self.films[row] for row in rows]
            rarest = min((counts[film.label], film.label) for film in films)[1]
            given = next((film.given_split for film in films if film.given_split), None)
            keys = sorted({film.patient_key for film in films})
            patients.append(Patient(keys, rarest if stratified else 0, given))
        names = assign_stably(
            patients,
            shares,
            seed,
            location=self.location,
            part=self.part,
            stratified=stratified,
            remember=remember,
        )
        by_row = {
            row: name for rows, name in zip(self.patients, names, strict=True) for row in rows
        }
        return [by_row[row] for row in range(len(self.films))]


@contextmanager
def no_full_collections() -> Iterator[None]:
    """Each would visit every film's objects again, and find nothing to free."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 10**6)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def survey(
    source: DataSource,
    *,
    classes: Sequence[str] | None,
    labels: LabelUse,
    size: int,
    threads: int,
    masks: bool = True,
    volume: Volume | None = None,
) -> Survey:
    """With no `classes`, they are whatever labels the data has, if it has any."""
    if source.data is None:
        raise DataError("No data is set. Set `data` to a table, or to a folder of films.")
    if isinstance(source, Site) and source.is_pooled:
        raise ConfigError("`split_by` and `split_into` are for simulations. Use `part` here.")
    reading_as = format_for(source, size, volume, threads)
    with (
        reading_as.persistent_cache() as images,
        persistent_cache("masks", decode_mask, (size, size), threads) as mask_cache,
    ):
        optional = ["label"] if labels == "none" else []
        listing = list_films(source.data, source, images.read, optional, reading_as.find)
        if source.part:
            listing = select_part(listing, source.part, _everyone(listing, source, images))
        problems = list(listing.problems)
        if classes is None:
            classes = classes_found(_labels_said(listing, images), source.label_map)
            labels = labels if classes else "none"
        films = _read_films(listing, source, classes, labels, images, problems)
        if masks and not volume:
            films = _read_masks(films, Finder(listing.location.parent), mask_cache, problems)
        # Of identical films the first is kept, and no label has a say in which.
        films.sort(key=lambda film: (film.image.digest, film.patient_key, film.entry.path.name))
        films, patients, similar = _tie_patients(films, labels, problems)
        return Survey(
            listing.location,
            classes,
            labels,
            films,
            patients,
            _columns(films, listing.columns),
            images.pixels([film.image.slot for film in films]),
            mask_cache.pixels([film.mask.slot if film.mask else NO_SLOT for film in films]),
            sorted(problems, key=lambda problem: (problem.row or 0, problem.name)),
            similar,
            "scan" if volume else "film",
            source.part,
        )


def _everyone(listing: Listing, source: DataSource, images: Cache) -> list[Person]:
    """The patients of a pooled table. No label has a say, so every site finds the same ones."""
    films = _read_films(listing, source, (), "none", images, [])
    people = defaultdict(list)
    for film, group in zip(films, _group(films)[0], strict=True):
        people[group].append(film)
    return [
        Person(min(film.patient_key for film in own), [film.entry for film in own])
        for own in people.values()
    ]


def _labels_said(listing: Listing, images: Cache) -> list[str]:
    entries = listing.entries
    if listing.location.is_dir():  # A sub-folder with no film in it is no class.
        readings = images.read([entry.path for entry in entries])
        entries = [entry for entry, read in zip(entries, readings, strict=True) if not read.reason]
    return [entry.cells.get("label", "") for entry in entries]


def _read_films(
    listing: Listing,
    source: DataSource,
    classes: Sequence[str],
    labels: LabelUse,
    images: Cache,
    problems: list[Problem],
) -> list[Film]:
    if labels != "none" and listing.entries and "label" not in listing.columns:
        raise _no_labels(listing)
    read_label = label_reader(classes, {} if labels == "none" else source.label_map)
    labelled: list[tuple[Entry, int, Problem | None]] = []
    for entry in listing.entries:
        try:
            label = NO_LABEL if labels == "none" else read_label(entry.cells.get("label", ""))
            labelled.append((entry, label, None))
        except Unusable as error:
            unlabelled = entry.problem(error.reason, error.detail)
            if labels == "train" and error.reason is Reason.EXCLUDED:
                problems.append(unlabelled)  # Its file need not even be there.
            else:
                labelled.append((entry, NO_LABEL, unlabelled))

    films = []
    readings = images.read([entry.path for entry, _, _ in labelled])
    for (entry, label, problem), reading in zip(labelled, readings, strict=True):
        if unreadable := entry.problem_reading(reading, source):
            problems.append(unreadable)
            continue
        if problem and (labels == "train" or problem.reason is not Reason.NO_LABEL):
            problems.append(problem)
        # Labels that only evaluate must not decide which films are trained on.
        if problem and labels == "train":
            continue
        try:
            patient = cells.identifier(entry.cells.get("patient_id", ""))
            patient = patient or cells.identifier(reading.header.get("patient_id", ""))
            given = cells.split(entry.cells["split"]) if "split" in entry.cells else None
            films.append(Film(entry, reading, label, patient, given))
        except Unusable as error:
            problems.append(entry.problem(error.reason, error.detail))
    return films


def _no_labels(listing: Listing) -> NoLabels:
    if listing.location.is_dir():
        cause = "has no sub-folder for each class. Set `data` to a table, or set `name_pattern`"
    else:
        cause = (
            f"has no label column among {list(listing.columns)}. Say which it is, as in "
            "`columns: {label: Diagnosis}` or --column label=Diagnosis"
        )
    return NoLabels(f"{listing.location} {cause}. For films without labels, set `labels: none`.")


def _read_masks(
    films: list[Film], finder: Finder, masks: Cache, problems: list[Problem]
) -> list[Film]:
    masked = [film for film in films if cells.is_stated(film.entry.cells.get("mask", ""))]
    readings = masks.read([finder.find(film.entry.cells["mask"]) for film in masked])
    for film, reading in zip(masked, readings, strict=True):
        film.mask = reading
        if reading.reason:
            detail = f"{film.entry.cells['mask']!r}: {reading.reason} {reading.detail}".strip()
            problems.append(film.entry.problem(Reason.BAD_MASK, detail))
    return [film for film in films if not (film.mask and film.mask.reason)]


def _group(films: list[Film]) -> tuple[list[int], list[list[int]], list[tuple[int, int]]]:
    """A number for each film's patient, the sets of identical films, and the near-duplicates."""
    copies = defaultdict(list)
    first_of_patient: dict[str, int] = {}
    links = []
    for index, film in enumerate(films):
        copies[film.image.digest].append(index)
        links.append((index, copies[film.image.digest][0]))
        links.append((index, first_of_patient.setdefault(film.patient_key, index)))
    distinct = [same[0] for same in copies.values()]
    pairs = near_duplicates([films[index].image.signature for index in distinct])
    similar = [(distinct[first], distinct[second]) for first, second in pairs]
    ends = np.array(links + similar, dtype=np.int64).reshape(-1, 2)
    groups = connect(np.arange(len(films)), ends[:, 0], ends[:, 1]).tolist()
    return groups, list(copies.values()), similar


def _tie_patients(
    films: list[Film], labels: LabelUse, problems: list[Problem]
) -> tuple[list[Film], list[list[int]], list[tuple[str, str]]]:
    """The films that remain, each patient's rows among them, and the near-duplicates' names."""
    groups, copies, similar = _group(films)
    given: dict[int, dict[SplitName, Film]] = defaultdict(dict)
    for film, group in zip(films, groups, strict=True):
        if film.given_split:
            given[group].setdefault(film.given_split, film)

    kept: list[Film] = []
    patients = defaultdict(list)
    for same in copies:
        film, group = films[same[0]], groups[same[0]]
        usable = _merge_copies([films[index] for index in same], labels, problems)
        if len(given[group]) > 1:
            where = " and ".join(
                f"{name} ({_place(f)})" for name, f in sorted(given[group].items())
            )
            detail = f"one patient, or copies of one film, in {where}"
            problems.append(film.entry.problem(Reason.STRADDLES_SPLITS, detail))
        elif usable:
            film.given_split = next(iter(given[group]), None)
            patients[group].append(len(kept))
            kept.append(film)
    names = [(_place(films[first]), _place(films[second])) for first, second in similar]
    return kept, list(patients.values()), sorted(names)


def _merge_copies(copies: list[Film], labels: LabelUse, problems: list[Problem]) -> bool:
    """Report all but the first, and say whether that one can be used."""
    first, *others = copies
    for other in others:
        problems.append(other.entry.problem(Reason.DUPLICATE, f"the same as {_place(first)}"))
    stated = {film.label for film in copies} - {NO_LABEL}
    if len(stated) > 1:
        problems.append(first.entry.problem(Reason.CONFLICTING_LABELS, "its copies disagree"))
    first.label = stated.pop() if len(stated) == 1 else NO_LABEL
    return first.label != NO_LABEL or labels != "train"


def _place(film: Film) -> str:
    return place(film.entry.name, film.entry.row)


def _columns(films: Sequence[Film], names: Sequence[str]) -> dict[str, list[str]]:
    columns = {
        name: [film.entry.cells[name] for film in films]
        for name in sorted(set(names) - KNOWN_COLUMNS)
    }
    normalisers: dict[str, Callable[[str], str]] = {"sex": cells.sex, "age": cells.age}
    for name, normalise in normalisers.items():
        read = cache(normalise)
        values = [
            read(film.entry.cells.get(name, "")) or read(film.image.header.get(name, ""))
            for film in films
        ]
        if name in names or any(values):
            columns[name] = values
    return columns
