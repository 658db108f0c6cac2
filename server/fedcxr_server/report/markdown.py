"""Sections of text and tables as Markdown, in which users' text stays text."""

import html
import re
from collections.abc import Iterator, Sequence

from fedcxr_server.report.blocks import Block, Bullets, Callout, Cell, Facts, Section, Table, Text

# Inline markup, what would become a link, and what opens a list at the start of a line.
_MARKUP = re.compile(r"[\\`*_\[\]|#~$@]|:(?=//)|(?<=www)\.|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")


def render_markdown(title: str, sections: Sequence[Section]) -> str:
    parts = [f"# {_plain(title)}"]
    for section in sections:
        parts.append(f"## {_plain(section.title)}")
        parts += ["\n".join(_lines(block)) for block in section.blocks]
    return "\n\n".join(parts) + "\n"


def _plain(text: str) -> str:
    line = _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    return html.escape(_NUMBERED.sub(r"\1\\\2", line), quote=False)


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Text():
            yield _plain(block.text)
        case Bullets():
            yield from (f"- {_plain(item)}" for item in block.items)
        case Facts():
            for term, text in block.entries.items():
                yield f"- **{_plain(term)}{':' * (term[-1] != '?')}** {_plain(text)}"
        case Callout():
            title = "Warning: " * (block.tone == "warning") + block.title
            yield f"> **{_plain(title)}.** {_plain(block.text)}"
        case Table():
            yield f"**{_plain(block.title)}**\n"
            yield _row(block.columns)
            yield "|" + "---|" * len(block.columns)
            yield from map(_row, block.rows)
            if block.note:
                yield f"\n{_plain(block.note)}"
        case _:
            raise TypeError(f"{block.macro} has no Markdown form")


def _row(cells: Sequence[str | Cell]) -> str:
    def words(cell: str | Cell) -> str:
        if isinstance(cell, str):
            return cell
        return (
            f"{cell.text} ({cell.detail})" if cell.text and cell.detail else cell.text + cell.detail
        )

    return "| " + " | ".join(_plain(words(cell)) for cell in cells) + " |"
