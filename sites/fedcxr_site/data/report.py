"""What a site's data holds and what is wrong with it, for the people who look after it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from fedcxr.config.data import Split
from fedcxr_site.data import cells
from fedcxr_site.data.dataset import NO_LABEL, SplitName
from fedcxr_site.data.problems import Problem, count_reasons, printable
from fedcxr_site.data.survey import Survey

_SPLITS: tuple[SplitName, ...] = get_args(SplitName)


@dataclass(frozen=True)
class DataReport:
    """Names files, so it stays at the site. `print` it to read it."""

    location: Path
    films: Mapping[str, Mapping[SplitName, int]]  # usable ones, by class or "(no label)"
    patients: Mapping[SplitName, int]
    masks: int
    faults: Sequence[Problem]
    left_out: Sequence[Problem]  # laterals, reports, excluded rows and the like
    near_duplicates: Sequence[tuple[str, str]]
    notes: Sequence[str]
    noun: str = "film"

    @property
    def ok(self) -> bool:
        return not self.faults and any(self.patients.values())

    def __str__(self) -> str:
        sections = {
            "Left out": _count_lines(self.left_out),
            "Near-duplicates, kept in one split": [" and ".join(p) for p in self.near_duplicates],
            "Notes": self.notes,
            "Faults": [str(fault) for fault in self.faults],
            "Faults by kind": _count_lines(self.faults),
        }
        lines = [str(self.location), "", *self._table()]
        for title, items in sections.items():
            if items:
                lines += ["", f"{title}:", *(f"  {item}" for item in items)]
        if self.faults:
            verdict = f"Fix the faults, or set `skip_faults: true` to leave those {self.noun}s out."
        else:
            verdict = "No faults." if self.ok else f"There is no usable {self.noun} here."
        return "\n".join(map(printable, [*lines, "", verdict]))

    def _table(self) -> Iterator[str]:
        totals = {split: sum(row[split] for row in self.films.values()) for split in _SPLITS}
        rows = [*self.films.items(), (f"all {self.noun}s", totals), ("patients", self.patients)]
        width = max(len(name) for name, _ in rows)
        yield " " * width + "".join(f"{title:>12}" for title in (*_SPLITS, "total"))
        for name, counts in rows:
            numbers = [*(counts[split] for split in _SPLITS), sum(counts.values())]
            yield name.ljust(width) + "".join(f"{number:>12,}" for number in numbers)
        if self.masks:
            yield f"Films with a mask: {self.masks:,}"


def describe(found: Survey, shares: Split, seed: int) -> DataReport:
    """The splits are those that a run would get now; looking does not fix them."""
    splits = found.split(shares, seed, remember=False)
    films = Counter(zip((film.label for film in found.films), splits, strict=True))
    patients = Counter(splits[rows[0]] for rows in found.patients)
    names = {} if found.labels == "none" else dict(enumerate(found.classes))
    if any(label == NO_LABEL for label, _ in films):
        names[NO_LABEL] = "(no label)"
    return DataReport(
        location=found.location,
        films={name: {s: films[label, s] for s in _SPLITS} for label, name in names.items()},
        patients={split: patients[split] for split in _SPLITS},
        masks=sum(film.mask is not None for film in found.films),
        faults=found.faults,
        left_out=[problem for problem in found.problems if not problem.reason.is_fault],
        near_duplicates=found.near_duplicates,
        notes=list(_notes(found)),
        noun=found.noun,
    )


def _count_lines(problems: Sequence[Problem]) -> list[str]:
    return [f"{reason}: {count:,}" for reason, count in count_reasons(problems).items()]


def _notes(found: Survey) -> Iterator[str]:
    if found.films and found.labels == "none":
        yield "No labels were read."
    if anonymous := sum(not film.patient_id for film in found.films):
        yield (
            f"{found.noun.title()}s with no patient id: {anonymous:,}. Each counts as its own "
            f"patient, so one person's {found.noun}s may fall in different splits. If the table "
            "has ids, name their column, as in `columns: {patient_id: Hospital number}`."
        )
    for name in ("sex", "age"):
        values = zip(found.films, found.columns.get(name, []), strict=False)
        said = {film.entry.cells.get(name, "") for film, value in values if not value}
        if unclear := sorted(filter(cells.is_stated, said)):
            yield f"Values of {name} that count as unknown, such as {unclear[:5]}."
