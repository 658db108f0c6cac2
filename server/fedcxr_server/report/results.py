"""The test scores: by site, against training alone, and by patient group."""

from collections.abc import Iterator
from itertools import groupby

from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Block, Cell, Facts, Fold, Heading, Table, Text
from fedcxr_server.report.charts import Forest, HeatMatrix, Mark
from fedcxr_server.report.figures import (
    AUROC_AXIS,
    CHANCE,
    GAIN,
    MEAN,
    SCORE,
    SHARE,
    cell,
    detection_tables,
    folded_if_long,
    performance_table,
    phrase,
    row,
)
from fedcxr_server.report.stored import Performance, Run
from fedcxr_server.report.wording import counted, figure, listed

_MEAN_STYLE = 1


def by_site(run: Run) -> Iterator[Block]:
    yield Text(
        f"Each site scored the model once, on its own test {run.noun}s. "
        + "A mark is the estimate and its line the 95% interval: a longer line is less certain."
        * run.has_intervals
    )
    rows = []
    for name, site in run.sites.items():
        auroc, size = (site.scores.auroc, run.size(site.scores)) if site.scores else (None, "")
        rows.append(row(name, auroc, size, missing=run.why_unscored(name)))
    if len(run.scored) > 1 and run.mean_auroc:
        rows.append(row(MEAN, run.mean_auroc, "each counts equally", style=_MEAN_STYLE))
    columns = ("site", "AUROC (95% interval)" if run.has_intervals else "AUROC")
    note = "Each is the mean over the classes that the site has enough of, each against the rest."
    note *= len(run.summary.classes) > 2
    yield Forest("AUROC at each site", rows, AUROC_AXIS, [CHANCE], SCORE, note, columns=columns)
    if len(run.summary.classes) > 2 and run.has_intervals:
        yield from folded_if_long("AUROC of each class", len(run.scored), [_by_class(run)])
    if run.scored:
        yield Fold("Every figure for each site", [*site_tables(run), *_means(run)])
    masks = [
        [name, run.size(site.dice), figure(site.dice.mean, SCORE)]
        for name, site in run.sites.items()
        if site.dice
    ]
    if masks:
        note = "Dice is the overlap of the predicted mask with the given one, from 0 to 1."
        yield Table(["site", "with a mask", "mean Dice"], masks, "Segmentation", note)


def site_tables(run: Run) -> list[Table]:
    overall = performance_table(run, "All classes together", "site", run.scored)
    return [overall, *detection_tables(run, "site", run.scored)]


def _by_class(run: Run) -> HeatMatrix:
    found = [
        [scores.classes.get(label) for label in run.summary.classes]
        for scores in run.scored.values()
    ]
    aurocs = [[one.auroc if one else None for one in site] for site in found]
    return HeatMatrix(
        "AUROC of each class against the rest",
        list(run.scored),
        run.summary.classes,
        [[auroc.value if auroc else None for auroc in site] for site in aurocs],
        axis=Axis(low=0.5, high=1),
        form=SCORE,
        details=[[cell(auroc).detail if auroc else "" for auroc in site] for site in aurocs],
        note="A site has no figure for a class unless it has enough test patients with and "
        "without it.",
    )


def _means(run: Run) -> Iterator[Block]:
    overall = run.summary.overall
    if overall.accuracy:
        yield Facts(
            {
                "Accuracy, over sites": phrase(overall.accuracy, SHARE),
                "Macro F1, over sites": phrase(overall.macro_f1, SCORE),
                "Macro F1, over sexes": phrase(overall.macro_f1_over_sexes, SCORE),
            }
        )


def against_training_alone(run: Run) -> Iterator[Block]:
    baselines = {name: site.baseline for name, site in run.sites.items() if site.baseline}
    if not baselines:
        return
    yield Text(
        f"Each labelled site also trained a model by the same recipe on its own {run.noun}s alone, "
        "and scored both on the same test patients. An interval that crosses zero leaves the "
        "question open."
    )
    rows = [
        row(name, alone.auroc_gain, missing=run.why_unscored(name))
        for name, alone in baselines.items()
    ]
    if len(baselines) > 1 and run.summary.overall.auroc_gain:
        rows.append(row(MEAN, run.summary.overall.auroc_gain, style=_MEAN_STYLE))
    yield Forest(
        "AUROC of the shared model, less that of the site's own",
        rows,
        Axis("← alone is better · shared is better →"),
        [Mark(0, "no gain")],
        GAIN,
        columns=("site", "gain (95% interval)"),
    )
    yield Fold("Both models' figures", [baseline_table(run)])


def baseline_table(run: Run) -> Table:
    rows = [
        [
            Cell(name, run.size(scores)),
            *(cell(scores.auroc), cell(alone.auroc), cell(alone.auroc_gain, GAIN)),
            *(cell(scores.accuracy, SHARE), cell(alone.accuracy, SHARE)),
            cell(alone.accuracy_gain, "+.0%"),
        ]
        for name, scores in run.scored.items()
        if (alone := run.sites[name].baseline)
    ]
    kinds = ("shared", "alone", "gain")
    columns = [f"{score}, {kind}" for score in ("AUROC", "accuracy") for kind in kinds]
    return Table(["site", *columns], rows, "The shared model and each site's own")


def by_group(run: Run) -> Iterator[Block]:
    if not run.groups:
        return
    yield Text(
        "A site withholds a group that is too small, and any other that would give it away, so a "
        "group that is missing here is unchecked. Among many groups, some will look poor by "
        "chance alone."
    )
    for column in run.group_columns:
        forest = _group_forest(run, column)
        yield from folded_if_long(forest.title, len(forest.rows), [forest])
    yield from _lowest(run)
    named = named_groups(run)
    tables = [performance_table(run, "All classes together", "group", named)]
    yield Fold("Every figure for each group", [*tables, *detection_tables(run, "group", named)])


def _group_forest(run: Run, column: str) -> Forest:
    held = [group for group in run.groups if group.column == column]
    styles, rows = list(dict.fromkeys(group.value for group in held)), []
    for site, groups in groupby(held, lambda group: group.site):
        rest = run.scored[site].films
        for group in groups:
            rest -= group.scores.films
            rows.append(
                row(
                    group.value,
                    group.scores.auroc,
                    run.size(group.scores),
                    group=site,
                    style=styles.index(group.value),
                    missing="too few patients of some class",
                )
            )
        if rest:
            rows.append(
                row("the rest", None, counted(rest, run.noun), group=site, missing="withheld")
            )
    silent = sorted(run.scored.keys() - {group.site for group in held})
    note = f"There are no figures by {column} from {listed(silent)}." * bool(silent)
    columns = (column, "AUROC (95% interval)")
    return Forest(f"AUROC by {column}", rows, AUROC_AXIS, [CHANCE], SCORE, note, columns=columns)


def named_groups(run: Run) -> dict[str, Performance]:
    return {group.name: group.scores for group in run.groups}


def _lowest(run: Run) -> Iterator[Block]:
    kinds = {"auroc": ("AUROC", SCORE), "accuracy": ("Accuracy", SHARE)}
    kinds["macro_f1"] = ("Macro F1", SCORE)
    entries = {
        name: f"{phrase(lowest, form)}, for {lowest.patients} at {lowest.site}"
        for key, (name, form) in kinds.items()
        if (lowest := (run.summary.overall.worst_group or {}).get(key))
    }
    if entries:
        yield Heading("The lowest of any site or group")
        yield Facts(entries)
