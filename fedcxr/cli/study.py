"""`fedcxr study`: transfer and compare."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcxr.cli.serving import add_set_option

if TYPE_CHECKING:
    from fedcxr.api.study import Study


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("study", help="many runs on Ray, with statistics and a report")
    studies = parser.add_subparsers(required=True, metavar="STUDY")
    for name, run, meaning in (
        ("transfer", _transfer, "measure how models carry between cohorts, in each direction"),
        ("compare", _compare, "compare variants of a run with each other and with baselines"),
    ):
        study = studies.add_parser(name, help=meaning, description=f"{meaning.capitalize()}.")
        add = study.add_argument
        add("config", type=Path, metavar="CONFIG", help="a run's YAML file, with a `study` section")
        add("--out", type=Path, required=True, metavar="DIR", help="the study's folder")
        add_set_option(study, "study.seeds=10")
        add("--resume", action="store_true", help="continue the study in DIR")
        add(
            "--ray-address", metavar="ADDRESS", help="join this Ray cluster instead of starting one"
        )
        study.set_defaults(run=run)


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    names = "config", "out", "overrides", "resume", "ray_address"
    return {name: getattr(options, name) for name in names} | {"progress": True}


def _transfer(options: argparse.Namespace) -> None:
    from fedcxr.api.study_transfer import study_transfer

    study = study_transfer(**_settings(options))

    from fedcxr.experiments.studies.report_parts import SIGNED, in_words, rows_of

    largest = {"size": study.tables["summary"]["size"].max(), "metric": "auroc"}
    scores = [
        [
            row["architecture"],
            f"{row['source']} → {row['target']}",
            str(row["training_films"]),
            in_words(row),
        ]
        for table in ("summary", "extra")
        for row in rows_of(study.tables[table], **largest)
    ]
    _print(["architecture", "condition", "films", "AUROC"], scores)
    for (a, b), pair in study.tables["asymmetry"].groupby(["a", "b"], sort=False):
        contrasts = [
            [row["architecture"], name.replace("_", " "), in_words(row, SIGNED)]
            for name in ("double_difference", "same_target")
            for row in rows_of(pair, contrast=name, **largest)
        ]
        _print(["architecture", "contrast", f"extra cost of {a} → {b}"], contrasts)
    _sign_off(study)


def _compare(options: argparse.Namespace) -> None:
    from fedcxr.api.study_compare import study_compare
    from fedcxr.config.study import ComparePlan

    study = study_compare(**_settings(options))

    from fedcxr.experiments.studies.report_parts import SIGNED, in_words, row_of

    plan = study.plan
    assert isinstance(plan, ComparePlan)
    rows = []
    for method in (*plan.variants, *plan.baselines):
        mean = {"method": method, "scope": "mean", "metric": "auroc"}
        gain = row_of(study.tables["differences"], versus=plan.reference, **mean)
        score = row_of(study.tables["summary"], **mean)
        rows.append([method, in_words(score), in_words(gain, SIGNED) if gain else ""])
    _print(["method", "mean AUROC", f"less {plan.reference}"], rows)
    _sign_off(study)


def _print(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)


def _sign_off(study: "Study") -> None:
    print(f"Intervals are 95%. The report and the tables are in {study.path}")
