"""A transfer study's report.html."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import Any

import pandas as pd

from fedcxr.config.study import TransferPlan
from fedcxr.experiments.studies.figures import METRICS
from fedcxr.experiments.studies.report_parts import (
    SIGNED,
    Row,
    cell,
    in_words,
    plotted,
    row_of,
    rows_of,
    sign_of,
)
from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import (
    Block,
    Bullets,
    Callout,
    Cell,
    Facts,
    Fold,
    Gallery,
    Section,
    Table,
    Text,
)
from fedcxr_server.report.charts import Forest, HeatMatrix, LineChart, Mark, Series
from fedcxr_server.report.page import render_page
from fedcxr_server.report.wording import counted, figure, interval, is_known, listed

_CONTRASTS = {"double_difference": "double difference", "same_target": "same-target contrast"}
_TESTS = {"delong": "DeLong, AUROC", "mcnemar": "McNemar, accuracy"}


def transfer_report(plan: TransferPlan, tables: Mapping[str, pd.DataFrame]) -> str:
    page, study = _Page(plan, tables), plan.study
    sections = [
        Section("Summary", list(page.summary())),
        Section("Conditions", page.conditions()),
        Section("Asymmetry", list(page.asymmetry())),
        Section("Training-set size", page.size_curves()),
        Section("Calibration", page.calibration()),
        Section("Architectures", page.tests()),
        Section("Extra cohorts", page.extra()),
        Section("Method", page.method()),
    ]
    subtitle = f"{listed(plan.cohorts)} · {study.seeds} seeds × {study.folds} folds"
    return render_page("Transfer between cohorts", sections, subtitle=subtitle)


def _way(row: Row) -> str:
    return f"{row['source']} → {row['target']}"


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else figure(value, ".3f")


class _Page:
    def __init__(self, plan: TransferPlan, tables: Mapping[str, pd.DataFrame]) -> None:
        self._plan, self._tables, self._size = plan, tables, plan.study.sizes[-1]
        self._pairs = list(combinations(plan.cohorts, 2))

    def _largest(self, table: str, **equal: Any) -> list[Row]:
        return rows_of(self._tables[table], size=self._size, **equal)

    def summary(self) -> Iterator[Block]:
        scores = pd.DataFrame(self._largest("summary"))
        means = scores.groupby(["metric", "domain"])["estimate"].mean()
        yield Text(
            f"With training sets of up to {self._size:,} films, a model's AUROC averages "
            f"{figure(means['auroc', 'in'])} on its own cohort and {figure(means['auroc', 'out'])} "
            f"on another. Its probabilities are off by {figure(means['debiased_ece', 'in'])} and "
            f"{figure(means['debiased_ece', 'out'])} (debiased ECE).",
            lead=True,
        )
        findings = product(self._pairs, self._plan.architectures)
        yield Bullets([self._finding(name, a, b) for (a, b), name in findings])
        short = scores[scores["training_films"] <= self._size - len(self._plan.shared.task.classes)]
        for name, films in dict(zip(short["source"], short["training_films"], strict=True)).items():
            yield Callout(
                "Sizes are not matched",
                f"{name} can fill a balanced training set of only {films:,} films, and uses that "
                "wherever a larger size was asked for. Size may explain an asymmetry there.",
            )

    def _finding(self, name: str, a: str, b: str) -> str:
        rows = self._largest("asymmetry", architecture=name, a=a, b=b, metric="auroc")
        double, same = (next(row for row in rows if row["contrast"] == one) for one in _CONTRASTS)
        if not is_known(double["estimate"]):
            return f"{name}: the holdouts of {a} and {b} have too few patients for an AUROC."
        worse = {1: f"from {a} to {b}", -1: f"from {b} to {a}"}
        first = f"neither direction between {a} and {b} clearly costs more"
        if sign := sign_of(double):
            first = f"going {worse[sign]} costs more AUROC than going back"
        second = "there is no clear asymmetry"
        if sign := sign_of(same):
            second = f"going {worse[sign]} costs more"
        return (
            f"{name}: {first}, with a double difference of {in_words(double, SIGNED)}. That also "
            f"reflects which cohort is harder. Against the target's own model, {second}: "
            f"{in_words(same, SIGNED)}. That also reflects which cohort teaches better."
        )

    def conditions(self) -> list[Block]:
        cohorts, matrices = self._plan.cohorts, list[Block]()
        for name in self._plan.architectures:
            rows = [
                self._largest("summary", architecture=name, source=source, metric="auroc")
                for source in cohorts
            ]
            ordered = [sorted(row, key=lambda one: cohorts.index(one["target"])) for row in rows]
            matrices.append(
                HeatMatrix(
                    f"AUROC of {name}, size {self._size}",
                    cohorts,
                    cohorts,
                    [[one["estimate"] for one in row] for row in ordered],
                    corner="trained on ↓, tested on →",
                    axis=Axis(low=0.5, high=1),
                    details=[[cell(one, ".2f").detail for one in row] for row in ordered],
                )
            )
        return [*matrices, Fold("Every score at every size", [self._scores("summary")])]

    def _scores(self, table: str) -> Table:
        keys = ["architecture", "size", "source", "target"]
        rows: list[list[str | Cell]] = []
        for _, group in self._tables[table].groupby(keys, sort=False):
            first = row_of(group)
            name = Cell(_way(first), f"{first['architecture']}, {first['training_films']} films")
            rows.append([name, *(cell(row_of(group, metric=metric)) for metric in METRICS)])
        return Table(["condition", *METRICS.values()], rows)

    def asymmetry(self) -> Iterator[Block]:
        seeds = self._plan.study.seeds
        for (a, b), metric in product(self._pairs, ("auroc", "debiased_ece")):
            rows = [
                row
                for contrast in _CONTRASTS
                for row in rows_of(
                    self._tables["asymmetry"], a=a, b=b, contrast=contrast, metric=metric
                )
            ]
            labels = [f"{row['architecture']}, size {row['size']}" for row in rows]
            checks = Table(
                [
                    "contrast",
                    "estimate",
                    "run-level",
                    "as published",
                    "seeds above 0",
                    "permutation p",
                ],
                [
                    [
                        Cell(_CONTRASTS[row["contrast"]], label),
                        cell(row, SIGNED),
                        interval(row["run_low"], row["run_high"], SIGNED),
                        interval(row["published_low"], row["published_high"], SIGNED),
                        f"{row['positive_seeds']} of {seeds}",
                        _p(row["p_permutation"]),
                    ]
                    for label, row in zip(labels, rows, strict=True)
                ],
                note="The interval as published takes folds for independent, and is too narrow. "
                f"With {seeds} seeds, p cannot fall below {2 / 2 ** min(seeds, 16):.2g}.",
            )
            forest = Forest(
                f"Asymmetry in {METRICS[metric]}, {a} and {b}",
                [
                    plotted(label, row, group=_CONTRASTS[row["contrast"]])
                    for label, row in zip(labels, rows, strict=True)
                ],
                marks=[Mark(0, "symmetric")],
                form=SIGNED,
                note=f"{'Above' if metric == 'auroc' else 'Below'} 0, going from {a} to {b} costs "
                "more than going back.",
            )
            if metric == "auroc":
                yield from (forest, Fold("Other intervals, and the permutation test", [checks]))
            else:
                yield Fold(f"Asymmetry in calibration, {a} and {b}", [forest, checks])

    def size_curves(self) -> list[Block]:
        if len(self._plan.study.sizes) < 2:
            return []
        charts: list[Block] = []
        for name, source in product(self._plan.architectures, self._plan.cohorts):
            series = []
            for target in self._plan.cohorts:
                way = {"architecture": name, "source": source, "target": target}
                rows = rows_of(self._tables["summary"], metric="auroc", **way)
                columns = ("training_films", "estimate", "low", "high")
                films, values, lows, highs = ([row[key] for row in rows] for key in columns)
                series.append(Series(f"on {target}", films, values, lows, highs, markers=True))
            axes = Axis("training films", whole=True), Axis("AUROC", self._floor(), 1)
            title = f"{name}, trained on {source}"
            charts.append(LineChart(title, series, *axes, y_marks=[Mark(0.5, "chance")]))
        return [Gallery(charts)]

    def _floor(self) -> float:
        lows = [row["low"] for row in rows_of(self._tables["summary"], metric="auroc")]
        return int(10 * min([0.4, *filter(is_known, lows)])) / 10

    def calibration(self) -> list[Block]:
        rows = [
            plotted(_way(row), row, group=row["architecture"], style=int(row["domain"] == "out"))
            for row in self._largest("summary", metric="debiased_ece")
        ]
        forest = Forest(
            f"Debiased ECE, size {self._size}",
            rows,
            Axis(low=0),
            legend=("own cohort", "another cohort"),
            note="The mean gap between a probability and how often it comes true; 0 is best. On "
            "a small holdout, noise keeps it above 0 even after debiasing.",
        )
        charts: list[Block] = []
        for name, source in product(self._plan.architectures, self._plan.cohorts):
            series = []
            for target in self._plan.cohorts:
                points = self._largest(
                    "reliability", architecture=name, source=source, target=target
                )
                said, seen = ([row[key] for row in points] for key in ("predicted", "observed"))
                series.append(Series(f"on {target}", said, seen, markers=True))
            axes = Axis("predicted", 0, 1), Axis("observed", 0, 1)
            charts.append(LineChart(f"{name}, trained on {source}", series, *axes, diagonal=True))
        return [forest, Gallery(charts)]

    def tests(self) -> list[Block]:
        table, rows = self._tables["tests"], list[list[str | Cell]]()
        for _, group in table.groupby(["first", "second", "size", "source", "target"], sort=False):
            both = rows_of(group)
            name = Cell(_way(both[0]), "size {size}: {first} less {second}".format(**both[0]))
            results = (Cell(figure(r["difference"], SIGNED), f"p {_p(r['p_holm'])}") for r in both)
            rows.append([name, *results])
        note = (
            "Each film is scored by the mean of its seed's folds. P-values have Holm's correction "
            "within each column. The tests compare these fitted models, and leave out how "
            "training varies."
        )
        return [Table(["condition", *_TESTS.values()], rows, note=note)] if rows else []

    def extra(self) -> list[Block]:
        rows = [
            plotted(
                _way(row),
                row,
                group=row["architecture"],
                detail="runs: " + spread if (spread := interval(row["least"], row["most"])) else "",
            )
            for row in self._largest("extra", metric="auroc")
        ]
        if not rows:
            return []
        return [
            Text("Exploratory. These cohorts are only tested on, whole, and enter no contrast."),
            Forest(f"AUROC, size {self._size}", rows, marks=[Mark(0.5, "chance")]),
            Fold("Every score at every size", [self._scores("extra")]),
        ]

    def method(self) -> list[Block]:
        plan, summary = self._plan, self._tables["summary"]
        facts = {}
        for name, config in plan.architectures.items():
            how = "frozen, with a classifier in closed form"
            if steps := config.rounds * config.training.local_steps:
                films = counted(config.training.batch_size, "film")
                how = f"trained for up to {counted(steps, 'step')} of {films}"
            facts[name] = f"{config.model.encoder} at {config.model.image_size} px, {how}."
        held = (
            f"{row_of(summary, target=name)['test_films']:,} of {name}" for name in plan.cohorts
        )
        design = {
            "Holdouts": f"Each seed holds out a balanced set of films: {listed(held)}. No patient "
            "is in two holdouts, or on both sides of a split.",
            "Adaptation": "Each model sees the other cohorts' training films, without labels."
            if plan.study.adapt
            else "None. A model sees nothing of another cohort before it is tested there.",
            "Double difference": "(A→A − A→B) − (B→B − B→A). It is not 0 if one cohort is harder.",
            "Same-target contrast": "(B→B − A→B) − (A→A − B→A). It is 0 if scores depend on the "
            "test cohort alone, and is not if one cohort teaches better.",
            "Intervals": "95%, from resampling patients, with the seeds' spread added; for ECE "
            "and specificity, from resampling whole seeds. They hold for models trained on these "
            "cohorts, and not for others drawn from the same hospitals.",
        }
        return [Facts(facts), Facts(design)]
