"""Figures and names as a reader sees them."""

import math
from collections.abc import Iterable
from typing import TypeGuard

NOT_ESTIMATED = "not estimated"


def is_known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def figure(value: float | None, form: str = ".2f") -> str:
    """None and NaN are said to be unknown, never shown as a number."""
    if not is_known(value):
        return NOT_ESTIMATED
    text = format(value, form)
    return text.replace("-", "−") if text.strip("+-0.%") else text.lstrip("+-")


def interval(low: float | None, high: float | None, form: str = ".2f") -> str:
    """Empty if there is none."""
    return (
        f"{figure(low, form)} to {figure(high, form)}" if is_known(low) and is_known(high) else ""
    )


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    words = list(names)
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
