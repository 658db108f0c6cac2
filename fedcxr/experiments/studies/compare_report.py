"""A comparison's report.html."""

from collections.abc import Mapping, Sequence

import pandas as pd

from fedcxr.config.study import FEDAVG, FINE_TUNING, LOCAL, POOLED, SEQUENTIAL, ComparePlan
from fedcxr.experiments.studies.compare_analysis import MEAN
from fedcxr.experiments.studies.figures import METRICS
from fedcxr.experiments.studies.report_parts import (
    SIGNED,
    Row,
    cell,
    in_words,
    plotted,
    row_of,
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
    Section,
    Table,
    Text,
)
from fedcxr_server.report.charts import Forest, HeatMatrix, Mark
from fedcxr_server.report.page import render_page
from fedcxr_server.report.wording import counted, is_known, listed

_ENOUGH_SEEDS = 5
_BASELINES = {
    LOCAL: "Each site trains alone, and is tested on its own films.",
    FEDAVG: "Plain averaging of weights, with no warm start and no site standardisation.",
    POOLED: "All training films in one place, as one site. Only a simulation can do this.",
    FINE_TUNING: "For each site, a model of the other sites' pooled films is tuned on its own.",
    SEQUENTIAL: "One model visits the sites in turn, and is then tested at all of them.",
}


def compare_report(
    plan: ComparePlan, tables: Mapping[str, pd.DataFrame], notes: Sequence[str]
) -> str:
    page = _Page(plan, tables)
    sections = [
        Section("Summary", [*page.summary(), *(Callout("Left out", n, "note") for n in notes)]),
        Section("Paired differences", page.differences()),
        Section("Scores", page.scores()),
        Section("From site to site", page.matrix()),
        Section("Method", page.method()),
    ]
    subtitle = f"{listed(plan.shared.task.classes)} · {counted(plan.study.seeds, 'seed')}"
    return render_page("Comparison of methods", sections, subtitle=subtitle)


class _Page:
    def __init__(self, plan: ComparePlan, tables: Mapping[str, pd.DataFrame]) -> None:
        self._plan, self._tables, self._reference = plan, tables, plan.reference
        self._methods = [*plan.variants, *plan.baselines]
        self._others = [name for name in self._methods if name != plan.reference]
        self._sites = [name for name in plan.shared.sites if name in set(tables["runs"]["site"])]

    def _score(self, method: str, site: str = "", metric: str = "auroc") -> Row:
        return row_of(self._tables["summary"], method=method, site=site, metric=metric)

    def _gain(self, method: str, site: str = "") -> Row:
        table = self._tables["differences"]
        return row_of(table, method=method, versus=self._reference, site=site, metric="auroc")

    def summary(self) -> list[Block]:
        verdicts: dict[int | None, list[str]] = {}
        for method in self._others:
            gain = self._gain(method)
            verdicts.setdefault(sign_of(gain) if is_known(gain.get("low")) else None, []).append(
                method
            )
        words = {
            1: "Better than",
            -1: "Worse than",
            0: "Not clearly different from",
            None: "Not comparable over all sites with",
        }
        averaged = [
            site
            for site in self._plan.shared.labelled_sites
            if is_known(self._score(self._reference, site).get("estimate"))
        ]
        lead = (
            f"Mean AUROC of {self._reference} over {listed(averaged) or 'the labelled sites'}: "
            f"{in_words(self._score(self._reference))}."
        )
        bullets = [
            f"{words[sign]} {self._reference}: {listed(verdicts[sign], 10)}."
            for sign in words
            if sign in verdicts
        ]
        rows = [
            plotted(method, self._score(method), style=int(method in self._plan.baselines))
            for method in self._methods
        ]
        legend = ("variant", "baseline") if self._plan.baselines else ()
        note = "These intervals overlap more than the paired ones below, which decide."
        forest = Forest(
            "AUROC, mean of the labelled sites", rows, form=".3f", legend=legend, note=note
        )
        return [Text(lead, lead=True), Bullets(bullets), *self._few_seeds(), forest]

    def _few_seeds(self) -> list[Block]:
        if (seeds := self._plan.study.seeds) >= _ENOUGH_SEEDS:
            return []
        effect = "leave out how training varies" if seeds == 1 else "can be very wide"
        advice = f"The intervals {effect}. Set `study.seeds` to {_ENOUGH_SEEDS} or more."
        return [Callout(f"Only {counted(seeds, 'seed')}", advice)]

    def differences(self) -> list[Block]:
        if not self._others:
            return []
        rows = [
            plotted(
                method,
                self._gain(method, site),
                group=site or f"{MEAN} of the labelled sites",
                style=int(method in self._plan.baselines),
            )
            for site in ("", *self._sites)
            for method in self._others
        ]
        note = (
            "Both methods are tested on the same films. Intervals are not adjusted for the number "
            "of comparisons, and the best of many variants looks better than it is."
        )
        title = f"AUROC less that of {self._reference}"
        return [Forest(title, rows, marks=[Mark(0, "no difference")], form=SIGNED, note=note)]

    def scores(self) -> list[Block]:
        def table(site: str) -> Table:
            rows: list[list[str | Cell]] = [
                [method, *(cell(self._score(method, site, metric)) for metric in METRICS)]
                for method in self._methods
            ]
            return Table(
                ["method", *METRICS.values()],
                rows,
                "" if site else "Mean of the labelled sites at which each score can be estimated",
            )

        by_site: list[list[str | Cell]] = [
            [method, *(cell(self._score(method, site)) for site in self._sites)]
            for method in self._methods
        ]
        return [
            Table(["method", *self._sites], by_site, "AUROC at each site"),
            table(""),
            *(Fold(f"Every score at {site}", [table(site)]) for site in self._sites),
        ]

    def matrix(self) -> list[Block]:
        table = self._tables["matrix"]
        sources = list(dict.fromkeys(table["trained_at"]))
        note = "Each row is one site's local-only model, used elsewhere with no adaptation."
        matrices: list[Block] = []
        for metric in ("auroc", "accuracy") if sources else ():
            rows = [
                [
                    row_of(table, trained_at=at, tested_at=site, metric=metric)
                    for site in self._sites
                ]
                for at in sources
            ]
            matrices.append(
                HeatMatrix(
                    f"Local-only {METRICS[metric]}",
                    sources,
                    self._sites,
                    [[one.get("estimate") for one in row] for row in rows],
                    corner="trained at ↓, tested at →",
                    axis=Axis(low=0.5, high=1),
                    details=[[cell(one, ".2f").detail for one in row] for row in rows],
                    note=note,
                )
            )
        return matrices

    def method(self) -> list[Block]:
        plan, facts = self._plan, {}
        for name, config in (plan.variants | plan.baselines).items():
            config = plan.continuing.get(name, config)
            changes = plan.study.variants.get(name, {}).items()
            what = _BASELINES.get(name) or "; ".join(f"{key}: {value}" for key, value in changes)
            effort = "with a frozen encoder"
            if config.rounds:
                steps = counted(config.training.local_steps, "step")
                effort = f"up to {counted(config.rounds, 'round')} of {steps}"
            if config.rounds and config.model.finder:
                effort += f" that {'also' if config.training.fine_tune else 'only'} train a finder"
            facts[name] = (
                f"{what.rstrip('.') or 'A federated run'}. {config.model.encoder} at "
                f"{config.model.image_size} px, {effort}."
            )
        text = (
            "Each seed splits every site's patients anew, and all methods share that split. The "
            "95% intervals resample patients and add the seeds' spread; those of ECE and "
            "specificity rest on the seeds alone. Specificity at 95% sensitivity needs 20 cases "
            "among a seed's test patients. settings.yaml has every setting, and the CSV files "
            "beside it every figure."
        )
        return [Facts(facts), Text(text)]
