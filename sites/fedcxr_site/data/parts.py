"""One pooled table as several simulated sites. Each patient goes, whole, to exactly one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedcxr.config.data import DataSource, Part
from fedcxr.errors import DataError
from fedcxr.randomness import derive_seed
from fedcxr_site.data import cells
from fedcxr_site.data.listing import Entry, Listing, table_at
from fedcxr_site.data.problems import place
from fedcxr_site.data.tables import read_table

# When more of a centre's rows would move to another, the ids are likely each centre's own.
_FEW_MOVED, _MOST_MOVED = 3, 0.1


@dataclass(frozen=True)
class Person:
    key: str
    entries: Sequence[Entry]


def centres(source: DataSource, column: str) -> list[str]:
    """The values in a table's column, each in one spelling."""
    assert source.data is not None
    if (path := table_at(source.data, source)) is None:
        raise DataError(f"`split_by` needs a table, and {source.data} is none. Use `split_into`.")
    table = read_table(path, source, ["label"])
    rows = [Entry(row.get("image", ""), path, number, row) for number, row in table.rows.items()]
    return sorted(set(_centres(Listing(path, table.columns, rows), column)))


def select_part(listing: Listing, part: Part, people: Sequence[Person]) -> Listing:
    """A row that names no usable film stays with its centre, or else with the first part."""
    if part.column and part.value:
        wanted, homes = cells.token(part.value), _by_centre(listing, part.column, people)
        if wanted not in homes:
            raise DataError(
                f"No patient in {listing.location} belongs to {part.column} {part.value!r}. "
                f"They belong to {sorted(set(homes))[:20]}."
            )
    else:
        wanted, homes = str(part.number), _dealt(listing, part, people)
    entries = [entry for entry, home in zip(listing.entries, homes, strict=True) if home == wanted]
    is_first = wanted == min(homes, default=wanted)
    return replace(listing, entries=entries, problems=listing.problems if is_first else [])


def _centres(listing: Listing, column: str) -> list[str]:
    name = cells.fold(column)
    if name not in listing.columns:
        raise DataError(
            f"{listing.location} has no column {column!r} to split by. "
            f"Its columns are {list(listing.columns)}."
        )
    for entry in listing.entries:
        if not cells.is_stated(entry.cells[name]):
            where = f"{listing.location}, {place(entry.name, entry.row)}"
            raise DataError(f"{where} has no {column}. Fill it in, or take the row out.")
    return [cells.token(entry.cells[name]) for entry in listing.entries]


def _by_centre(listing: Listing, column: str, people: Sequence[Person]) -> list[str]:
    """Someone seen at several centres belongs to the one with most of their films."""
    stated = _centres(listing, column)
    homes = dict(zip(map(id, listing.entries), stated, strict=True))
    moved: Counter[str] = Counter()
    for person in people:
        visits = Counter(homes[id(entry)] for entry in person.entries)
        home = max(sorted(visits), key=visits.__getitem__)
        homes |= dict.fromkeys(map(id, person.entries), home)
        del visits[home]
        moved += visits
    for centre, rows in Counter(stated).items():
        if moved[centre] > max(_FEW_MOVED, _MOST_MOVED * rows):
            raise DataError(
                f"In {listing.location}, {moved[centre]:,} of the {rows:,} rows of {column} "
                f"{centre!r} share a patient id or an image with another {column}. If each numbers "
                f"its own patients, put the {column} in front of each id in `patient_id`. If they "
                f"are the same patients, give each of them one {column}."
            )
    return list(homes.values())


def _dealt(listing: Listing, part: Part, people: Sequence[Person]) -> list[str]:
    """Like cards, label by label, so that the parts have much the same size and case mix."""

    def order(person: Person) -> tuple[list[str], int]:
        labels = {cells.token(entry.cells.get("label", "")) for entry in person.entries}
        return sorted(labels), derive_seed(part.seed, "part", person.key)

    homes = dict.fromkeys(map(id, listing.entries), "1")
    for turn, person in enumerate(sorted(people, key=order)):
        homes |= dict.fromkeys(map(id, person.entries), str(turn % (part.of or 1) + 1))
    return list(homes.values())
