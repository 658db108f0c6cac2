"""Which files a table or folder holds, and what it says about each."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath

from fedcxr.config.data import DataSource
from fedcxr.errors import DataError
from fedcxr_site.data import cells
from fedcxr_site.data.cache import Reading
from fedcxr_site.data.problems import Problem, Reason, Unusable
from fedcxr_site.data.tables import TABLE_SUFFIXES, Table, read_table
from fedcxr_site.data.walking import FILM_SUFFIXES, is_nifti, walk

_MANIFESTS = ("manifest.csv", "manifest.xlsx")

Read = Callable[[Sequence[Path]], list[Reading]]
Find = Callable[[Path], Iterator[tuple[str, Path]]]
"""The relative name and the path of each film or scan below a folder."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # as the user would recognise it
    path: Path
    row: int | None
    cells: dict[str, str]  # by column name

    def problem(self, reason: Reason, detail: str = "") -> Problem:
        return Problem(self.name, self.row, reason, detail)

    def problem_reading(self, reading: Reading, source: DataSource) -> Problem | None:
        """Why this file is no frontal chest film, if it is not."""
        if reading.reason is Reason.NOT_IMAGE and (
            self.row is not None or self.path.suffix.lower() in FILM_SUFFIXES
        ):
            detail = reading.detail or "it is not PNG, JPEG, TIFF or DICOM"
            return self.problem(Reason.UNREADABLE, detail)
        if reading.reason is Reason.MISSING and source.images is None:
            return self.problem(Reason.MISSING, "if the films are in another folder, set `images`")
        if reading.reason:
            return self.problem(reading.reason, reading.detail)
        part = reading.header.get("body_part")
        if part and not cells.is_chest(part, source.chest_body_parts):
            detail = f"its header says {part!r}; if that is a chest, add it to `chest_body_parts`"
            return self.problem(Reason.NOT_CHEST, detail)
        return None


@dataclass
class Listing:
    location: Path  # the table or folder that was read
    columns: Sequence[str]
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def list_films(
    path: Path, source: DataSource, read: Read, optional: Collection[str] = (), find: Find = walk
) -> Listing:
    """In the table's order, or sorted. `read` is called only to join a table to DICOM headers."""
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a table, or a folder of films.")
    if source.images is not None and not source.images.is_dir():
        raise DataError(f"`images` is {source.images}, which is not a folder.")
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    path = table_at(path, source) or path

    if path.is_dir():
        listing = _list_folder(path, find, by_subfolder=source.name_pattern is None)
    elif path.suffix.lower() not in TABLE_SUFFIXES:
        listing = Listing(path, [], [Entry(path.name, path, None, {})])
    elif "image" in (table := read_table(path, source, optional)).columns:
        listing = _list_table(path, table, source.images, find)
    else:
        listing = _join_headers(path, table, source.images or path.parent, read, find)
    if source.name_pattern is not None:
        _read_names(listing, source.name_pattern)
    return listing


def table_at(path: Path, source: DataSource) -> Path | None:
    """The table that `path` is, or that it stands for."""
    if not path.is_dir():
        return path if path.suffix.lower() in TABLE_SUFFIXES else None
    manifests = () if source.name_pattern else _MANIFESTS
    return next((path / name for name in manifests if (path / name).is_file()), None)


def _list_folder(folder: Path, find: Find, by_subfolder: bool) -> Listing:
    """Sub-folders are CLASS/... or SPLIT/CLASS/..."""
    entries = []
    for name, path in sorted(find(folder)):
        parents = name.split("/")[:-1] if by_subfolder else []
        said = {"split": parents.pop(0)} if parents and cells.is_split(parents[0]) else {}
        entries.append(Entry(name, path, None, said | ({"label": parents[0]} if parents else {})))
    return Listing(folder, sorted({name for entry in entries for name in entry.cells}), entries)


def _read_names(listing: Listing, pattern: str) -> None:
    """Match the end of each name, with or without its extension. The table's cells come first."""
    expression = re.escape(pattern.replace("\\", "/")).replace(r"\*", "[^/]*")
    expression = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+?)", expression)
    compiled = re.compile(rf"(?:^|/){expression}(?:\.[a-z][a-z0-9]*)?$", re.IGNORECASE)
    matches = [compiled.search(entry.name.replace("\\", "/")) for entry in listing.entries]
    if matches and not any(matches):
        raise DataError(
            f"`name_pattern` {pattern!r} matches no file in {listing.location}, whose names are "
            f"like {listing.entries[len(matches) // 2].name!r}."
        )
    for entry, match in zip(listing.entries, matches, strict=True):
        for name, value in match.groupdict().items() if match else ():
            entry.cells[name] = entry.cells.get(name) or value
    listing.columns = [*listing.columns, *compiled.groupindex]


class Finder:
    """Turns a cell into a path. With `search`, a file may be anywhere below the folder."""

    def __init__(self, folder: Path, search: Find | None = None) -> None:
        self._folder = folder
        self._search = search
        # One spelling for each folder lets different tables share the cache.
        self._resolve = cache(lambda parent: (folder / parent).resolve())

    def find(self, cell: str) -> Path:
        if not cell or "\0" in cell:
            raise Unusable(Reason.MISSING, "the row names no file")
        cell = cell.replace("\\", "/").rstrip("/")
        parent, slash, name = cell.rpartition("/")
        folder: Path = self._resolve(parent + slash)
        if not self._search or os.access(f"{folder}/{name}", os.F_OK):
            return folder / name
        matches = self._by_name.get(cells.token(name), [])
        if slash:
            matches = [match for match in matches if _could_be(cell, match[0])]
        if len(matches) > 1:
            first, second = sorted(cells.fold(relative) for relative, _ in matches)[:2]
            raise Unusable(Reason.MISSING, f"it could be {first!r} or {second!r}; give its path")
        return matches[0][1] if matches else folder / name

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, Path]]]:
        files = defaultdict(list)
        for relative, path in self._search(self._folder) if self._search else ():
            file = relative, path
            name = cells.token(path.name)
            files[name].append(file)
            stem, _, suffix = name.removesuffix(".gz").rpartition(".")
            if f".{suffix}" in FILM_SUFFIXES or is_nifti(name):
                files[cells.token(stem)].append(file)
        return files


def _could_be(cell: str, relative: str) -> bool:
    wanted, found = cells.fold(f"/{cell.removeprefix('./')}"), cells.fold(f"/{relative}")
    return found.endswith(wanted) or bool(PureWindowsPath(cell).root and wanted.endswith(found))


def _list_table(path: Path, table: Table, images: Path | None, find: Find) -> Listing:
    listing = Listing(path, table.columns)
    finder = Finder(images or path.parent, search=find if images else None)
    for number, row in table.rows.items():
        try:
            listing.entries.append(Entry(row["image"], finder.find(row["image"]), number, row))
        except Unusable as error:
            listing.problems.append(Problem(row["image"], number, error.reason, error.detail))
    return listing


def _join_headers(path: Path, table: Table, folder: Path, read: Read, find: Find) -> Listing:
    """Give each row the DICOM files of its study, found by study UID or else accession number."""
    files = [Entry(name, file, None, {}) for name, file in sorted(find(folder)) if file != path]
    readings = read([file.path for file in files])
    keys = [key for key in ("study_uid", "accession") if key in table.columns]
    studies = defaultdict(list)
    for index, reading in enumerate(readings):
        for key in keys:
            studies[key, cells.token(reading.header.get(key, ""))].append(index)

    listing = Listing(path, table.columns)
    unclaimed = set(range(len(files)))
    stated = set()
    for number, row in table.rows.items():
        key = next((key for key in keys if cells.is_stated(row[key])), keys[0])
        try:
            wanted = cells.identifier(row[key])
            study = studies.get((key, wanted), []) if wanted else []
            if not study:
                raise Unusable(Reason.MISSING, f"no readable DICOM file in {folder} has this {key}")
            if len({readings[index].header["patient_id"] for index in study} - {""}) > 1:
                raise Unusable(Reason.BAD_ID, f"several patients have this {key}")
        except Unusable as error:
            listing.problems.append(Problem(row[key], number, error.reason, error.detail))
            continue
        # A worklist may repeat a study's row for each of its views.
        statement = (*study, *(cells.token(row.get(name, "")) for name in ("label", "split")))
        if statement in stated:
            continue
        stated.add(statement)
        unclaimed.difference_update(study)
        listing.entries += [Entry(files[i].name, files[i].path, number, dict(row)) for i in study]
    for index in sorted(unclaimed):
        if readings[index].reason is None:
            listing.problems.append(files[index].problem(Reason.NOT_IN_TABLE))
        elif problem := files[index].problem_reading(readings[index], DataSource(images=folder)):
            listing.problems.append(problem)
    return listing
