"""Charts, as blocks of a page. Give them numbers; None and NaN mean "not estimated".

They are laid out in shares of their width, so their text keeps its size on a phone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from fedcxr_server.report.axes import Axis, Scale
from fedcxr_server.report.blocks import Block
from fedcxr_server.report.wording import is_known

STYLES = 6
"""How many series can be told apart, each by its colour and its dashes or marker."""

_FITTED = Axis()


@dataclass(frozen=True)
class Mark:
    """A reference line, such as chance or no difference."""

    at: float
    label: str = ""


@dataclass(frozen=True)
class Estimate:
    """A row of a forest plot."""

    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    detail: str = ""  # under the label, such as the counts
    group: str = ""  # rows that follow one another in a group share a heading
    style: int = 0  # colour and marker; see `Forest.legend`
    missing: str = ""  # why there is no value


@dataclass(frozen=True)
class Forest(Block):
    """Estimates with their intervals. It is also a table, so every figure can be read exactly."""

    title: str
    rows: Sequence[Estimate]
    axis: Axis = _FITTED
    marks: Sequence[Mark] = ()
    form: str = ".2f"  # such as "+.3f" or ".0%"
    note: str = ""
    legend: Sequence[str] = ()  # what each `style` means, from 0
    columns: tuple[str, str] = ("", "estimate (95% interval)")

    @cached_property
    def scale(self) -> Scale:
        values = [value for row in self.rows for value in (row.value, row.low, row.high)]
        return self.axis.fit([*values, *(mark.at for mark in self.marks)])

    @property
    def groups(self) -> list[tuple[str, list[Estimate]]]:
        return [(name, list(rows)) for name, rows in groupby(self.rows, lambda row: row.group)]


@dataclass(frozen=True)
class Series:
    """A line, with a band if it has `low` and `high`. An unknown value leaves a gap."""

    label: str
    x: Sequence[float]
    y: Sequence[float | None]
    low: Sequence[float | None] = ()
    high: Sequence[float | None] = ()
    style: int | None = None  # left out, its place among the chart's series
    faint: bool = False  # one of a crowd: thin, grey and not in the legend
    line: bool = True  # if not, only markers, and the band becomes whiskers
    markers: bool = False

    def stretches(self, x: Scale, y: Scale) -> list[list[tuple[float, float]]]:
        """The places of each unbroken run of points."""
        runs = groupby(zip(self.x, self.y, strict=True), lambda point: is_known(point[1]))
        places = ([(x.at(a), y.down(b)) for a, b in run if is_known(b)] for _, run in runs)
        return list(filter(None, places))

    def spans(self, x: Scale, y: Scale) -> list[tuple[float, float, float]]:
        """The place of each interval: across, its low end and its high end."""
        return [
            (x.at(across), y.down(low), y.down(high))
            for across, low, high in zip(self.x, self.low, self.high, strict=False)
            if is_known(low) and is_known(high)
        ]


@dataclass(frozen=True)
class Region:
    """A shaded target."""

    label: str
    x: tuple[float, float]
    y: tuple[float, float]


@dataclass(frozen=True)
class LineChart(Block):
    """Past `STYLES` series the styles repeat, so make the rest `faint` or use a `Gallery`."""

    title: str
    series: Sequence[Series]
    x: Axis = _FITTED
    y: Axis = _FITTED
    x_marks: Sequence[Mark] = ()
    y_marks: Sequence[Mark] = ()
    regions: Sequence[Region] = ()
    diagonal: bool = False  # from corner to corner, on a square chart
    note: str = ""
    description: str = ""  # for a screen reader; left out, each series' first and last value

    @cached_property
    def scales(self) -> tuple[Scale, Scale]:
        across = [value for one in self.series for value in one.x]
        up = [value for one in self.series for value in (*one.y, *one.low, *one.high)]
        return (
            self.x.fit([*across, *(mark.at for mark in self.x_marks)]),
            self.y.fit([*up, *(mark.at for mark in self.y_marks)]),
        )

    @property
    def styled(self) -> list[tuple[str, Series]]:
        """Each series with its CSS class, the faint ones first so that they lie beneath."""
        named = enumerate(one for one in self.series if not one.faint)
        return [("faint", one) for one in self.series if one.faint] + [
            (f"s{(place if one.style is None else one.style) % STYLES}", one)
            for place, one in named
        ]

    @property
    def in_words(self) -> str:
        courses = [
            f"{one.label or self.y.label} goes from {known[0]:.3g} to {known[-1]:.3g}."
            for one in self.series
            if not one.faint and (known := list(filter(is_known, one.y)))
        ]
        return f"{self.title}. {self.description or ' '.join(courses)}"


@dataclass(frozen=True)
class HeatMatrix(Block):
    """A table whose cells are darker where the value is higher."""

    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float | None]]  # [row][column]
    corner: str = ""  # what rows and columns are, such as "trained at ↓, tested at →"
    axis: Axis = _FITTED  # its ends are the palest and the darkest
    form: str = ".2f"
    details: Sequence[Sequence[str]] = ()  # a second line for each cell, such as its interval
    note: str = ""

    @cached_property
    def scale(self) -> Scale:
        return self.axis.fit(value for row in self.values for value in row)
