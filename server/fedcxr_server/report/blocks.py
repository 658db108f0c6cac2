"""What a page is made of. All text is plain, and is escaped when the page is rendered.

A page is a list of sections, and a section a list of blocks. The charts, in `charts`, are
blocks too::

    gains = Forest("Gain in AUROC", [Estimate("mmd", 0.02, -0.01, 0.05)], marks=[Mark(0)])
    sections = [
        Section("Summary", [Text("MMD made no clear difference.", lead=True)]),
        Section("Gains", [gains, Fold("Every run", [Table(["run", "AUROC"], [["a", "0.91"]])])]),
    ]
    write_atomically(folder / "report.html", render_page("A comparison", sections))

Each class is drawn by the macro of the same name in templates/blocks.html.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal


class Block:
    @property
    def macro(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Section:
    """A heading that the page's contents list."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Heading(Block):
    text: str


@dataclass(frozen=True)
class Text(Block):
    text: str
    lead: bool = False  # larger, for a page's first sentences


@dataclass(frozen=True)
class Bullets(Block):
    items: Sequence[str]


@dataclass(frozen=True)
class Callout(Block):
    title: str
    text: str
    tone: Literal["warning", "note"] = "warning"


@dataclass(frozen=True)
class Facts(Block):
    """Terms, each with a phrase or a few sentences."""

    entries: Mapping[str, str]


@dataclass(frozen=True)
class Tile:
    label: str
    figure: str
    detail: str = ""


@dataclass(frozen=True)
class Tiles(Block):
    """A few headline figures, side by side."""

    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Cell:
    """A table's cell with a second, quieter line, such as an interval under its estimate."""

    text: str
    detail: str = ""


@dataclass(frozen=True)
class Table(Block):
    """Each row's first cell names it. A table too wide for the screen scrolls sideways."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    title: str = ""
    note: str = ""
    text_columns: int = 1  # this many columns, from the left, hold words; the rest hold figures


@dataclass(frozen=True)
class Gallery(Block):
    """Small charts side by side, as many to a row as fit."""

    blocks: Sequence[Block]


@dataclass(frozen=True)
class Fold(Block):
    """Detail that opens on a click, and is always printed."""

    title: str
    blocks: Sequence[Block]
    open: bool = False
