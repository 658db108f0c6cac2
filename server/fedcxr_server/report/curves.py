"""Screening and calibration, with each site's ROC and reliability curves."""

from collections.abc import Iterator

from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Block, Cell, Gallery, Table, Text
from fedcxr_server.report.charts import Forest, LineChart, Mark, Region, Series
from fedcxr_server.report.figures import SCORE, SHARE, VERDICTS, cell, folded_if_long, phrase, row
from fedcxr_server.report.stored import Bin, Run, Site
from fedcxr_server.report.wording import figure


def _share_axis(label: str) -> Axis:
    return Axis(label, 0, 1, (0, 0.25, 0.5, 0.75, 1), SHARE)


def _curves(run: Run) -> dict[str, dict[str, list[Bin]]]:
    """By site and class. One bin alone draws no curve."""
    drawn = {
        name: {label: bins for label, bins in (site.curves or {}).items() if len(bins) > 1}
        for name, site in run.sites.items()
    }
    return {name: curves for name, curves in drawn.items() if curves}


def _too_few_for_curves(run: Run) -> str:
    return " A site with one class, or too few test patients, has no curve." * (
        len(_curves(run)) < len(run.scored)
    )


def screening(run: Run) -> Iterator[Block]:
    found = {name: scores.screening for name, scores in run.scored.items() if scores.screening}
    if found:
        minimum, target = run.summary.triage_minimum, run.summary.target_sensitivity
        yield Text(
            f"Each site has its own threshold, set without its test {run.noun}s to catch "
            f"{figure(target, SHARE)} of cases."
        )
        caught = Forest(
            f"Sensitivity: {run.noun}s with {run.finding} that are flagged",
            [row(name, one.sensitivity, run.size(one)) for name, one in found.items()],
            Axis(high=1, form=SHARE),
            [Mark(target, "aim")] if target else [],
            SHARE,
            columns=("site", "share (95% interval)"),
        )
        cleared = Forest(
            f"Specificity: {run.summary.healthy_class} {run.noun}s that are not flagged",
            [row(name, one.specificity, missing="too few patients") for name, one in found.items()],
            Axis(high=1, form=SHARE),
            [Mark(minimum.specificity, "WHO")] if minimum else [],
            SHARE,
            columns=("site", "share (95% interval)"),
        )
        yield from folded_if_long("Sensitivity and specificity", len(found), [caught, cleared])
    if (table := triage_table(run)).rows:
        yield from folded_if_long(table.title, len(table.rows), [table])
    if charts := [_roc(run, name, curves) for name, curves in _curves(run).items()]:
        yield Text(
            "A ROC curve shows what other thresholds would give; nearer the top left is better. "
            "Sites send only bins of several patients, so a curve is coarser than its AUROC."
            + _too_few_for_curves(run)
        )
        yield from folded_if_long("ROC curves", len(charts), [Gallery(charts)])


def triage_table(run: Run) -> Table:
    rows: list[list[str | Cell]] = [
        [
            name,
            VERDICTS[triage.verdict],
            *(cell(one, SHARE) for one in (triage.sensitivity, triage.specificity)),
            cell(triage.specificity_at_90, SHARE),
        ]
        for name, site in run.sites.items()
        if (triage := site.triage)
    ]
    return Table(
        ["site", "minimum", "sensitivity", "specificity", "specificity at 90% sensitivity"],
        rows,
        "Against WHO's 2014 minimum for tuberculosis triage",
        "The minimum is 90% sensitivity with 70% specificity. It is met if both intervals lie "
        "above it, and missed if either lies below. The last column picks its threshold on the "
        "test patients themselves. WHO revised its targets in 2025.",
        text_columns=2,
    )


def _roc(run: Run, name: str, curves: dict[str, list[Bin]]) -> LineChart:
    series = []
    for label, bins in curves.items():
        points = [
            (1 - one.specificity, one.sensitivity)
            for one in reversed(bins)
            if one.specificity is not None and one.sensitivity is not None
        ]
        across, up = zip((0, 0), *points, strict=True)
        series.append(Series(label, across, up, style=_style(run, label)))
    scores, regions = run.scored[name], []
    if (found := scores.screening) and found.sensitivity and found.specificity:
        point = [1 - found.specificity.value], [found.sensitivity.value]
        if run.summary.positive_class:  # With more classes, screening has no curve of its own.
            series.append(Series("threshold", *point, style=1, line=False))
    if minimum := run.summary.triage_minimum:
        regions = [Region("WHO minimum", (0, 1 - minimum.specificity), (minimum.sensitivity, 1))]
    return LineChart(
        name,
        series,
        _share_axis("false alarms (1 − specificity)"),
        _share_axis("sensitivity"),
        regions=regions,
        diagonal=True,
        note=f"AUROC {phrase(scores.auroc)}, on {run.size(scores)}.",
        description=f"ROC curve, with an AUROC of {phrase(scores.auroc)}.",
    )


def _style(run: Run, label: str) -> int:
    """A class looks the same at every site."""
    return 0 if run.summary.positive_class else run.summary.classes.index(label)


def calibration(run: Run) -> Iterator[Block]:
    errors = {name: scores for name, scores in run.scored.items() if scores.ece_debiased}
    if not errors:
        return
    yield Text(
        f"Of the {run.noun}s that a well calibrated model gives 30%, about 30% are cases. Expected "
        "calibration error (ECE) is the average gap. Small samples inflate it, and the debiased "
        "figure corrects for that."
        + " Among several classes, ECE is of the likeliest."
        * (len(run.summary.classes) > 2)
    )
    forest = Forest(
        "Debiased calibration error",
        [
            row(name, one.ece_debiased, _temperature(run.sites[name]))
            for name, one in errors.items()
        ],
        Axis("ECE: lower is better", low=0),
        form=SCORE,
        note="A temperature above 1 softens a site's probabilities; one below 1 sharpens them."
        if run.summary.temperature
        else "This run did not calibrate its probabilities.",
        columns=("site", "ECE (95% interval)"),
    )
    yield from folded_if_long(forest.title, len(errors), [forest])
    if charts := [_reliability(run, name, curves) for name, curves in _curves(run).items()]:
        yield Text(
            "In a reliability curve each mark is a bin of patients, with its 95% interval. Marks "
            "near the diagonal are well calibrated." + _too_few_for_curves(run)
        )
        yield from folded_if_long("Reliability curves", len(charts), [Gallery(charts)])


def _temperature(site: Site) -> str:
    return f"temperature {site.calibration.temperature:.2g}" if site.calibration else ""


def _reliability(run: Run, name: str, curves: dict[str, list[Bin]]) -> LineChart:
    series = [
        Series(
            label,
            [one.probability for one in bins],
            [one.observed.value for one in bins],
            [one.observed.low for one in bins],
            [one.observed.high for one in bins],
            style=_style(run, label),
            line=False,
        )
        for label, bins in curves.items()
    ]
    said = (
        f"{label}: "
        + ", ".join(
            f"{one.probability:.0%} predicted, {one.observed.value:.0%} seen" for one in bins
        )
        for label, bins in curves.items()
    )
    return LineChart(
        name,
        series,
        _share_axis("predicted probability"),
        _share_axis("share that are cases"),
        diagonal=True,
        description=f"Reliability curve. {'. '.join(said)}.",
    )
