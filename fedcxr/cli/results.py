"""A finished run, as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from fedcxr.config.prevalence import in_words


def print_results(summary: dict[str, Any], run: Path) -> None:
    sites = summary["sites"]
    with_dice = any(site["dice"] for site in sites.values())
    with_baseline = any(site.get("baseline") for site in sites.values())
    figures = ["train", "test", "AUROC (95% interval)", *["alone"] * with_baseline, "accuracy"]
    figures += ["Dice"] * with_dice
    columns = (Column(name, justify="right", no_wrap="AUROC" in name) for name in figures)
    table = Table(
        Column("site", overflow="fold"),
        Column("labels", no_wrap=True),
        *columns,
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for name, site in sites.items():
        test, dice = site["test"] or {}, site["dice"] or {}
        alone = (site.get("baseline") or {}).get("auroc") or {}
        auroc = (site.get("performance") or {}).get("auroc")
        span = f" ({auroc['low']:.2f}-{auroc['high']:.2f})" if auroc else ""
        table.add_row(
            name,
            site["labels"],
            _cell(site["splits"]["train"]["films"], ","),
            _cell(test.get("films"), ","),
            _cell(test.get("auroc"), ".3f") + span,
            *[_cell(alone.get("value"), ".3f")] * with_baseline,
            _cell(test.get("accuracy"), ".3f"),
            *[_cell(dice.get("mean"), ".3f")] * with_dice,
        )
    Console(markup=False, emoji=False, highlight=False).print(table)
    print(*_notes(summary), _model_line(summary), f"Run saved in {run}", sep="\n")


def _notes(summary: dict[str, Any]) -> Iterator[str]:
    for name, site in summary["sites"].items():
        if site["left_out"]:
            counts = ", ".join(f"{why}: {count:,}" for why, count in site["left_out"].items())
            yield f"Left out at {name}: {counts}."
        if stated := site["stated_prevalence"]:
            yield f"{name} trained on no labels, and rests on a prevalence of {in_words(stated)}."
        if name in summary.get("unfinished_sites", ()):
            yield f"{name} missed the end of the run, and has no test scores yet."
        elif site["labels"] != "none" and (site["test"] or {}).get("auroc") is None:
            yield f"{name} has too few test patients of some class for an AUROC."
        if (shortcut := site.get("shortcut")) and shortcut["likely"]:
            yield (
                f"At {name} the border of a film alone predicts its label (AUROC "
                f"{shortcut['border_auroc']['value']:.2f}), so its scores may rest on a shortcut."
            )
    if gain := summary.get("overall", {}).get("auroc_gain"):
        yield (
            f"Mean AUROC gain over each site alone: {gain['value']:+.3f} "
            f"(95% interval {gain['low']:+.3f} to {gain['high']:+.3f})."
        )
    by_validation = summary["rounds"] and summary["selection"] in ("auroc", "loss")
    if by_validation and not any(site["validation"] for site in summary["sites"].values()):
        yield (
            "No site has enough validation patients to compare rounds. Raise `split.validation`, "
            "or set `selection.method: last`."
        )
    for label, name in summary["single_site_classes"].items():
        yield f"{label} comes from {name} only, so it cannot be told from that site's scanner."
    if summary["dro"]:
        weights = summary["dro"]["weights"]
        yield "Group weights: " + "; ".join(f"{group} {weights[group]:.2f}" for group in weights)


def _cell(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def _model_line(summary: dict[str, Any]) -> str:
    kept = f"round {summary['chosen_round']} of {summary['rounds']}"
    if summary["chosen_round"] == 0:
        kept = "the warm start" if summary["warm_start"] else "the untrained model"
        kept += ", which no round beat on validation" * bool(summary["rounds"])
    elif summary["selection"] == "average":
        kept = f"the average of the later of {summary['rounds']} rounds"
    return f"Model: {summary['encoder']}, BatchNorm {summary['batch_norm']}; kept {kept}."
