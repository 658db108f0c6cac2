"""One spelling for each value, whether it was typed, exported or passed through a spreadsheet."""

import re
import unicodedata
from collections.abc import Sequence

from fedcxr_site.data.dataset import SplitName
from fedcxr_site.data.problems import Reason, Unusable

_NOT_STATED = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "anonymous"}
_SEXES = dict.fromkeys(["f", "female", "woman", "w"], "F") | dict.fromkeys(
    ["m", "male", "man"], "M"
)
_UNITS_A_YEAR = {"": 1, "y": 1, "m": 12, "w": 365.25 / 7, "d": 365.25}
_AGE = re.compile(
    r"(\d*[.,]?\d+(?:e[+-]?\d+)?) ?(|y(?:rs?|ears?)?|m(?:o|onths?)?|w(?:eeks?)?|d(?:ays?)?)"
)
_WHOLE_NUMBER = re.compile(r"(\d++)(?:[.,]0+)?")
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?e\+\d+")
_SPLITS: dict[str, SplitName] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validate": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def fold(text: str) -> str:
    """Without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def token(text: str) -> str:
    """As `fold`, and 007, 7 and 7.0 are one: a spreadsheet turns each into the others."""
    text = fold(text)
    number = _WHOLE_NUMBER.fullmatch(text)
    return (number[1].lstrip("0") or "0") if number else text


def is_stated(text: str) -> bool:
    return fold(text) not in _NOT_STATED


def identifier(text: str) -> str:
    key = token(text)
    if _ROUNDED_NUMBER.fullmatch(key):
        raise Unusable(
            Reason.BAD_ID, f"a spreadsheet rounded it to {text!r}; export the column as text"
        )
    return "" if key in _NOT_STATED else key


def sex(text: str) -> str:
    return _SEXES.get(fold(text), "")


def age(text: str) -> str:
    """In years, from such as 57, 57.0, 057Y and 006M; empty if it is none of these."""
    match = _AGE.fullmatch(fold(text))
    if not match:
        return ""
    years = float(match[1].replace(",", ".")) / _UNITS_A_YEAR[match[2][:1]]
    return f"{round(years, 2):g}" if years < 130 else ""


def is_split(text: str) -> bool:
    return fold(text) in _SPLITS


def split(text: str) -> SplitName | None:
    if is_stated(text) and not is_split(text):
        raise Unusable(Reason.UNKNOWN_SPLIT, f"{text!r}; use train, validation, test or nothing")
    return _SPLITS.get(fold(text))


def is_chest(body_part: str, others: Sequence[str] = ()) -> bool:
    part = fold(body_part)
    return (
        bool(re.search(r"chest|th?orax|lung|heart|\bribs?\b|cxr", part))
        or part in map(fold, others)
        or not is_stated(part)
    )
