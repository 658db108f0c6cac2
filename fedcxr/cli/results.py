"""A finished run, as a table."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_results(summary: dict[str, Any], run: Path) -> None:
    figures = ("training films", "test films", "test AUROC", "test accuracy")
    table = Table("site", *(Column(name, justify="right") for name in figures), box=box.SIMPLE_HEAD)
    notes = []
    for name, site in summary["sites"].items():
        test = site["test"] or {}
        table.add_row(
            name,
            f"{site['splits']['train']['films']:,}",
            _cell(test.get("films"), ","),
            _cell(test.get("auroc"), ".3f"),
            _cell(test.get("accuracy"), ".3f"),
        )
        if site["left_out"]:
            counts = ", ".join(f"{why}: {count:,}" for why, count in site["left_out"].items())
            notes.append(f"Left out at {name}: {counts}.")
        if test.get("auroc") is None:
            notes.append(f"{name} has too few labelled test patients of each class for an AUROC.")
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    print(*notes, _model_line(summary), f"Run saved in {run}", sep="\n")


def _cell(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def _model_line(summary: dict[str, Any]) -> str:
    kept = f"round {summary['chosen_round']} of {summary['rounds']}"
    if summary["chosen_round"] == 0:
        kept = "the warm start" + (", which no round beat on validation" * bool(summary["rounds"]))
    elif summary["selection"] == "average":
        kept = f"the average of the later of {summary['rounds']} rounds"
    return f"Model: {summary['encoder']}, BatchNorm {summary['batch_norm']}; kept {kept}."
