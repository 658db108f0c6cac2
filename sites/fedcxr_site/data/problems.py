"""Why a film is not used."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from fedcxr_site.data.walking import is_nifti


class Reason(StrEnum):
    """Fixed words, so that counts by reason may leave the site."""

    MISSING = "missing file"
    UNREADABLE = "unreadable file"
    TOO_LARGE = "too large"
    BLANK = "blank film"
    MULTI_FRAME = "several frames"
    NOT_CHEST = "not a chest"
    BAD_MASK = "unusable mask"
    BAD_ID = "damaged id"
    NO_LABEL = "no label"
    UNKNOWN_LABEL = "unknown label"
    CONFLICTING_LABELS = "conflicting labels"
    UNKNOWN_SPLIT = "unknown split"
    STRADDLES_SPLITS = "straddles splits"
    DUPLICATE = "duplicate"
    GEOMETRY = "ambiguous geometry"
    SEVERAL_SERIES = "several series"
    FEW_SLICES = "too few slices"
    NOT_HOUNSFIELD = "not in Hounsfield units"

    EXCLUDED = "excluded by label_map"
    LATERAL = "lateral view"
    NOT_RADIOGRAPH = "not a radiograph"
    NOT_IMAGE = "not an image"
    NOT_IN_TABLE = "not in the table"
    NOT_CT = "not a CT scan"
    OTHER_SERIES = "another series"

    @property
    def is_fault(self) -> bool:
        return self not in _EXPECTED


# What any export holds beside its frontal films. These are counted and stop nothing.
_EXPECTED = {
    Reason.EXCLUDED,
    Reason.LATERAL,
    Reason.NOT_RADIOGRAPH,
    Reason.NOT_IMAGE,
    Reason.NOT_IN_TABLE,
    Reason.NOT_CT,
    Reason.OTHER_SERIES,
}

A_FOLDER = "it is not a file, but a folder"


class Unusable(Exception):
    """Raised about one film, and turned into a `Problem` by whoever knows its name and row."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True, slots=True)
class Problem:
    """Names a file, so it stays at the site."""

    name: str
    row: int | None  # as the user's spreadsheet numbers it
    reason: Reason
    detail: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [place(self.name, self.row), self.reason, self.detail]))

    @property
    def suggests_ct(self) -> bool:
        """Whether what could not be read as an X-ray looks like a scan."""
        return self.detail in (A_FOLDER, "modality 'CT'") or is_nifti(self.name)


def place(name: str, row: int | None) -> str:
    return printable(name if row is None else f"row {row}, {name}".removesuffix(", "))


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def count_reasons(problems: Iterable[Problem]) -> dict[str, int]:
    return dict(sorted(Counter(problem.reason.value for problem in problems).items()))
