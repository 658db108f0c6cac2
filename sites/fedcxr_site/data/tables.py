"""A CSV file or a workbook as rows of text, under the column names that fedcxr uses."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from fedcxr.config.data import DataSource
from fedcxr.errors import DataError
from fedcxr_site.data.cells import fold

MAX_ROWS = 1_000_000
MAX_BYTES = 500 * 2**20
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES}
FILM_COLUMNS = ("image", "study_uid", "accession")  # Each can say which film a row is about.

_MAX_TITLE_ROWS = 50
_SEPARATORS = ",;\t|"
# The headers understood without `columns`, best first, ignoring case, spaces and punctuation.
_HEADERS = {
    "image": ("image",),
    "label": ("label",),
    "patient_id": ("patientid", "patient", "patientnumber", "patientno", "mrn", "subjectid"),
    "study_uid": ("studyuid", "studyinstanceuid"),
    "accession": ("accession", "accessionnumber", "accessionno"),
    "sex": ("sex", "patientsex", "gender", "patientgender"),
    "age": ("age", "patientage", "ageyears"),
    "split": ("split",),
    "mask": ("mask",),
}
KNOWN_COLUMNS = frozenset(_HEADERS)

Grid = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Mapping[int, dict[str, str]]  # by the number that a spreadsheet shows


def read_table(path: Path, source: DataSource, optional: Collection[str] = ()) -> Table:
    """Every column in `source.columns` must be there, unless it is `optional`."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_BYTES // 2**20} MB for a table.")
    renamed = {_column_name(name): header for name, header in source.columns.items()}
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        grid = _read_workbook(path, source.sheet, renamed)
    else:
        grid = _read_text(path, source.encoding, renamed)
    if len(grid) > MAX_ROWS:
        raise _too_long(path)
    top = _find_header(grid, renamed)[1]
    header = [cell.strip() for cell in grid[top]] if grid else []
    positions = _locate_columns(path, header, renamed, optional)
    rows = {}
    for number, row in enumerate(grid[top + 1 :], start=top + 2):
        cells = [cell.strip() for cell in row]
        if any(cells[len(header) :]):
            raise DataError(
                f"{path}, row {number} has more cells than the header. Name every column, and "
                "put quotes around a value that holds the separator."
            )
        cells += [""] * (len(header) - len(cells))
        if any(cells) and cells != header:  # Joined exports repeat their header.
            rows[number] = {name: cells[position] for name, position in positions.items()}
    return Table(list(positions), rows)


def _bare(header: str) -> str:
    return re.sub(r"[\W_]", "", fold(header)) or fold(header)


def _column_name(key: str) -> str:
    for name, spellings in _HEADERS.items():
        if _bare(key) in spellings:
            return name
    # Any other key is allowed, so a misspelt patient_id would quietly split patients.
    if close := get_close_matches(fold(key), _HEADERS, n=1, cutoff=0.8):
        raise DataError(f"`columns` has the key {key!r}. Did you mean {close[0]!r}?")
    return fold(key)


def _find_header(grid: Grid, renamed: Mapping[str, str]) -> tuple[int, int]:
    """(score, index) of the first row that names most columns. Under 2, it names no film column."""
    spellings = _HEADERS | {name: (_bare(header),) for name, header in renamed.items()}
    best = -1, 0
    for index, row in enumerate(grid[:_MAX_TITLE_ROWS]):
        cells = {_bare(cell) for cell in row} - {""}
        named = {name for name in spellings if cells.intersection(spellings[name])}
        score = 1 + len(named) if named.intersection(FILM_COLUMNS) else int(len(cells) > 1)
        if cells and score > best[0]:
            best = score, index
    return best


def _locate_columns(
    path: Path, header: list[str], renamed: Mapping[str, str], optional: Collection[str]
) -> dict[str, int]:
    found = f"Its columns are: {', '.join(repr(cell[:60]) for cell in header[:30] if cell)}."

    def locate(spelling: str) -> int | None:
        matches = [index for index, cell in enumerate(header) if _bare(cell) == _bare(spelling)]
        if len(matches) > 1:
            raise DataError(f"{path} has two columns named {header[matches[0]]!r}. Rename one.")
        return matches[0] if matches else None

    if not any(header):
        raise DataError(f"{path} is empty. It needs a header row such as: image,label")
    positions = {}
    for name, spelling in renamed.items():
        if (position := locate(spelling)) is not None:
            positions[name] = position
        elif name not in optional:
            raise DataError(f"{path} has no column {spelling!r}, which `columns` names. {found}")
    for name, spellings in _HEADERS.items():
        for spelling in spellings:
            if name not in positions and (position := locate(spelling)) is not None:
                positions[name] = position
    if not positions.keys() & FILM_COLUMNS:
        raise DataError(
            f"{path} has no column named image, accession or study_uid. {found} Say which one "
            "names the films, as in `columns: {image: File name}` or --column 'image=File name'."
        )
    for position, cell in enumerate(header):
        if cell and position not in positions.values():
            positions.setdefault(fold(cell), position)
    return positions


def _read_text(path: Path, encoding: str, renamed: Mapping[str, str]) -> Grid:
    try:
        with path.open(encoding=encoding, newline="") as file:
            lines = list(islice(file, MAX_ROWS + 1))
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding.removesuffix('-sig').upper()} text. Save it as 'CSV UTF-8' "
            "or .xlsx, or state its encoding, as in `encoding: cp1252` or `encoding: utf-16`."
        ) from None
    if len(lines) > MAX_ROWS:
        raise _too_long(path)
    if lines and lines[0].lower().startswith("sep="):  # A hint to Excel, which does not show it.
        del lines[0]

    def fit(separator: str) -> int:
        start = list(_parse(path, lines[:_MAX_TITLE_ROWS], separator, strict=False))
        return _find_header(start, renamed)[0]

    return list(_parse(path, lines, max(_SEPARATORS, key=fit), strict=True))


def _parse(path: Path, lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    number = 1
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
            yield row
            number += 1
    except csv.Error as error:
        raise DataError(f"{path}, row {number}: {error}. Look for a stray quote there.") from None


def _read_workbook(path: Path, sheet: str | None, renamed: Mapping[str, str]) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    grids = {}
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            for name in names:
                if sheet is not None and fold(name) != fold(sheet):
                    continue
                merges = path.suffix.lower() != ".ods"  # The reader cannot see them there.
                page = workbook.get_sheet_by_name(name, load_merged_cells=merges)
                if page.total_height >= MAX_ROWS:
                    raise _too_long(path)
                grid = [list(map(_as_text, row)) for row in page.to_python(skip_empty_area=False)]
                # A cell merged down several rows, often a patient's, holds for each of them.
                for (top, left), (bottom, _) in page.merged_cell_ranges or []:
                    for row in grid[top + 1 : bottom + 1]:
                        row[left : left + 1] = grid[top][left : left + 1]
                grids[name] = grid
    except CalamineError as error:
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
        ) from None
    if not grids:
        raise DataError(f"{path} has no sheet {sheet!r}. Its sheets are {names}.")
    scores = {name: _find_header(grid, renamed)[0] for name, grid in grids.items()}
    tables = [name for name in grids if scores[name] > 1]
    if len(tables) > 1:
        raise DataError(f"{path} lists films on several sheets, {tables}. Choose one with `sheet`.")
    return grids[max(scores, key=scores.__getitem__)]


def _as_text(value: object) -> str:
    # Beyond 15 digits a workbook has rounded the number, and the exponent should show.
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value)


def _too_long(path: Path) -> DataError:
    return DataError(f"{path} is over the limit of {MAX_ROWS:,} rows for a table.")
