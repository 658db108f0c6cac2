"""From values to places along a chart's side."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedcxr_server.report.wording import figure, is_known

_MOST_STEPS = 5


@dataclass(frozen=True)
class Axis:
    """Whatever is left out follows from the data. Values past a given end are drawn at that end."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    ticks: Sequence[float] = ()
    form: str = ""  # of the ticks, such as ".0%"
    whole: bool = False  # ticks at whole numbers only
    log: bool = False  # for positive values; give the `ticks`

    def fit(self, values: Iterable[float | None]) -> "Scale":
        known = [value for value in (*values, *self.ticks) if is_known(value)] or [0, 1]
        low = min(known) if self.low is None else self.low
        high = max(known) if self.high is None else self.high
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-6) or high < low:
            middle = high if self.low is None else low
            margin = max(abs(middle) / 10, 1 if self.whole else 0.01)
            low = middle - margin * (self.low is None)
            high = middle + margin * (self.high is None or self.low is not None)
        ticks = self.ticks
        if not ticks:
            step = max(_round_step(high - low), self.whole)
            first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
            low = first * step if self.low is None else low
            high = last * step if self.high is None else high
            steps = (round(number * step, 12) for number in range(first, last + 1))
            ticks = [tick for tick in steps if low - 1e-9 <= tick <= high + 1e-9]
        form = self.form or f",.{max(map(_decimals, ticks), default=0)}f"
        labels = {tick: figure(tick, form) for tick in ticks}
        return Scale(low, high, labels, self.log and low > 0)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: dict[float, str]
    log: bool

    def at(self, value: float) -> float:
        """From 0 at the low end to 100 at the high end."""
        places = self.low, min(max(value, self.low), self.high), self.high
        low, place, high = map(math.log, places) if self.log else places
        return round(100 * (place - low) / (high - low), 2)

    def down(self, value: float) -> float:
        """The same from the top, as SVG counts."""
        return round(100 - self.at(value), 2)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / _MOST_STEPS))
    return next(size * power for size in (1, 2, 5, 10) if span / power / size < _MOST_STEPS + 1e-9)


def _decimals(value: float) -> int:
    return len(f"{value:.8f}".rstrip("0").partition(".")[2])
