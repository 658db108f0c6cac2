"""A run's figures as phrases, cells, rows of a forest plot and whole tables."""

from collections.abc import Mapping, Sequence

from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Block, Cell, Fold, Table
from fedcxr_server.report.charts import Estimate, Mark
from fedcxr_server.report.stored import Detection, Figure, Performance, Run
from fedcxr_server.report.wording import NOT_ESTIMATED, figure, interval

SCORE, SHARE, GAIN = ".3f", ".0%", "+.3f"
AUROC_AXIS = Axis("AUROC: higher is better", high=1)
CHANCE = Mark(0.5, "chance")
MEAN = "Mean over sites"
VERDICTS = {"met": "met", "missed": "missed", "unclear": "too uncertain to judge"}
_MOST_UNFOLDED = 16


def phrase(shown: Figure | None, form: str = ".2f") -> str:
    """As in "0.91 (0.83 to 0.96)"."""
    if shown is None:
        return NOT_ESTIMATED
    span = interval(shown.low, shown.high, form)
    return figure(shown.value, form) + f" ({span})" * bool(span)


def cell(shown: Figure | None, form: str = SCORE) -> Cell:
    if shown is None:
        return Cell("", NOT_ESTIMATED)
    return Cell(figure(shown.value, form), interval(shown.low, shown.high, form))


def row(
    label: str,
    shown: Figure | None,
    detail: str = "",
    *,
    group: str = "",
    style: int = 0,
    missing: str = "",
) -> Estimate:
    if shown is None:
        return Estimate(label, None, detail=detail, group=group, missing=missing)
    return Estimate(label, shown.value, shown.low, shown.high, detail, group, style)


def folded_if_long(title: str, length: int, blocks: Sequence[Block]) -> Sequence[Block]:
    return [Fold(title, blocks)] if length > _MOST_UNFOLDED else blocks


def performance_table(run: Run, title: str, kind: str, rows: Mapping[str, Performance]) -> Table:
    def cells(scores: Performance) -> list[Cell]:
        shown = [cell(scores.auroc), cell(scores.accuracy, SHARE)]
        further = (scores.macro_f1, scores.brier, scores.ece, scores.ece_debiased)
        return shown + [cell(one) for one in further if run.has_intervals]

    further = ["macro F1", "Brier", "ECE, raw", "ECE, debiased"] * run.has_intervals
    body = [[Cell(name, run.size(scores)), *cells(scores)] for name, scores in rows.items()]
    return Table([kind, "AUROC", "accuracy", *further], body, title)


def detection_tables(run: Run, kind: str, rows: Mapping[str, Performance]) -> list[Table]:
    """Screening, then each class against the rest. The second of two classes would only mirror."""
    tasks = {f"Screening for {run.finding}, at the site's threshold": None} | {
        f"Telling {label} from the rest, by the likeliest class": label
        for label in run.summary.classes
        if run.summary.positive_class in (None, label)
    }
    columns = [kind, "AUROC", "sensitivity", "specificity", "precision", "F1"]
    columns += [f"specificity at {level}% sensitivity" for level in (90, 95)]
    tables = []
    for title, label in tasks.items():
        body = [
            [Cell(name, f"cases: {run.size(found)}"), *_detection_cells(found)]
            for name, scores in rows.items()
            if (found := scores.screening if label is None else scores.classes.get(label))
        ]
        if body:
            note = f"A {kind} with too few cases has no row." * (len(body) < len(rows))
            tables.append(Table(columns, body, title, note))
    return tables


def _detection_cells(found: Detection) -> list[Cell]:
    return [
        cell(found.auroc),
        *(cell(one, SHARE) for one in (found.sensitivity, found.specificity, found.precision)),
        cell(found.f1),
        *(cell(one, SHARE) for one in (found.specificity_at_90, found.specificity_at_95)),
    ]
