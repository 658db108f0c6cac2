"""How training went, round by round."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Block, Fold, Gallery, Table, Text
from fedcxr_server.report.charts import STYLES, LineChart, Mark, Series
from fedcxr_server.report.stored import Run
from fedcxr_server.report.wording import counted, figure, is_known

Course = Sequence[Mapping[str, float | None]]
"""For each round, a value for each site or group that has one."""

_ALIGNMENT = {
    "mmd": ("Alignment loss (MMD)", "Lower means that the sites' features are more alike."),
    "adversarial": ("Adversarial alignment loss", "The loss that makes sites hard to tell apart."),
}


def kept_model(run: Run) -> str:
    summary = run.summary
    rounds = counted(summary.rounds, "round")
    is_validated = any(line.validation for line in run.rounds)
    if summary.chosen_round == 0:
        start = "the untrained one"
        if run.config.warm_start:
            start = "the warm start, a classifier solved from the sites' feature statistics"
        why = "No round of training beat it on validation."
        if not is_validated:
            why = "There were too few validation patients to show that a round beat it."
        return f"The model is {start}." + f" {why}" * bool(summary.rounds)
    if summary.selection == "average":
        return f"The model is the average of the later of {rounds}, a rule fixed beforehand."
    best = {"auroc": "had the best validation AUROC", "loss": "had the lowest validation loss"}
    why = best[summary.selection] if is_validated and summary.selection in best else "was the last"
    return f"The model is that of round {summary.chosen_round} of {summary.rounds}, which {why}."


def training(run: Run) -> Iterator[Block]:
    yield Text(f"{kept_model(run)} No test {run.noun} had a part in that choice.")
    if not run.summary.rounds:
        return
    lines = run.rounds
    aurocs = [{site: one.auroc for site, one in line.validation.items()} for line in lines]
    losses = [{site: one.loss for site, one in line.validation.items()} for line in lines]
    title, meaning = _ALIGNMENT.get(run.config.alignment.method, ("Alignment loss", ""))
    trained = [line.training_loss for line in lines]
    whose = "" if run.config.training.fine_tune else "Of the finder, on painted films."
    charts = [
        _chart(run, "Validation AUROC", aurocs, Axis(high=1), "Round 0 is the starting model."),
        _chart(run, "Validation loss", losses, Axis(low=0), "Before calibration."),
        _chart(run, "Training loss", trained, Axis(low=0), whose),
        _chart(run, title, [line.alignment_loss for line in lines], Axis(), meaning),
        _weights_chart(run),
    ]
    yield Gallery([chart for chart in charts if chart.series])
    if weights := lines[-1].group_weights:
        ranked = sorted(weights, key=lambda group: -(weights[group] or 0))
        table = Table(["group", "weight"], [[g, figure(weights[g], ".3f")] for g in ranked])
        yield Fold("Final group weights", [table])


def _series(run: Run, course: Course, name: str, style: int | None) -> Series:
    """Faint if it has no style."""
    rounds = [line.round for line in run.rounds]
    values = [line.get(name) for line in course]
    return Series(name, rounds, values, style=style, faint=style is None)


def _names(course: Course) -> list[str]:
    return sorted({name for line in course for name, value in line.items() if is_known(value)})


def _chart(run: Run, title: str, course: Course, axis: Axis, note: str = "") -> LineChart:
    """A site looks the same in every chart. Many sites are drawn as a crowd with their mean."""
    styles = {name: place for place, name in enumerate(run.sites) if len(run.sites) <= STYLES}
    series = [_series(run, course, name, styles.get(name)) for name in _names(course)]
    if series and not styles:
        known = [list(filter(is_known, line.values())) for line in course]
        means = [fmean(values) if values else None for values in known]
        series.append(Series("mean over sites", series[0].x, means))
        note += " Each grey line is a site."
    is_one_round = run.summary.selection != "average"
    kept = [Mark(run.summary.chosen_round, "kept")] * is_one_round
    return LineChart(title, series, _round_axis(run), axis, x_marks=kept, note=note.strip())


def _weights_chart(run: Run) -> LineChart:
    course = [line.group_weights for line in run.rounds]
    ranked = sorted(_names(course), key=lambda group: -(course[-1].get(group) or 0))
    series = [
        _series(run, course, group, place if place < STYLES else None)
        for place, group in enumerate(ranked)
    ]
    note = "Training gives more weight to the groups on which the model does worst."
    note += " The lighter groups are grey." * (len(ranked) > STYLES)
    return LineChart("Group weights (DRO)", series, _round_axis(run), Axis(low=0), note=note)


def _round_axis(run: Run) -> Axis:
    return Axis("round", 0, run.summary.rounds, whole=True)
