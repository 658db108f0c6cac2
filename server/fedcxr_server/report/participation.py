"""Who took part with what, and what left each site."""

from collections import Counter
from collections.abc import Iterator

from fedcxr.config.prevalence import in_words
from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Block, Bullets, Cell, Facts, Table, Text
from fedcxr_server.report.charts import Forest
from fedcxr_server.report.figures import CHANCE, SCORE, folded_if_long, row
from fedcxr_server.report.stored import Count, Replies, Run, Site
from fedcxr_server.report.wording import counted

_LABELS = {"train": "used to train", "evaluate-only": "only to test", "none": "none"}
_SPLITS = {"train": "training", "validation": "validation", "test": "test"}
_REPLIES = {
    "Joined": ("Counts", "Images and patients by split and class, and a salted hash of the data."),
    "Described": (
        "Feature statistics",
        "Each class's means and variances and a few directions. For calibration, validation "
        "scores and summed losses.",
    ),
    "Trained": (
        "Round results",
        "The change to the model's weights, losses and validation scores. With alignment, "
        "summaries of the features too.",
    ),
    "Finished": (
        "Test results",
        "The figures and binned curves in this report, and the site's temperature and threshold.",
    ),
}


def participants(run: Run) -> Iterator[Block]:
    yield from folded_if_long("Each site's data", len(run.sites), [data_table(run)])
    if notes := list(_notes(run)):
        yield from folded_if_long("Notes on the sites", len(notes), [Bullets(notes)])
    rows = [
        row(name, check.border_auroc, "likely shortcut" * check.likely, style=int(check.likely))
        for name, site in run.sites.items()
        if (check := site.shortcut)
    ]
    if rows:
        forest = Forest(
            "Shortcut check: the label predicted from the image's border alone",
            rows,
            Axis("AUROC: near chance is better", high=1),
            [CHANCE],
            SCORE,
            "The border should say little about the chest. A score near chance does not rule out "
            "other shortcuts.",
            columns=("site", "AUROC (95% interval)"),
        )
        yield from folded_if_long("Shortcut check", len(rows), [forest])


def data_table(run: Run) -> Table:
    def count(held: Count | None) -> Cell:
        if held is None:
            return Cell("", "too few")
        patients = counted(held.patients, "patient") * (held.patients != held.films)
        return Cell(f"{held.films:,}", patients)

    def mix(site: Site) -> str:
        if site.stated_prevalence:
            return f"stated: {in_words(site.stated_prevalence)}"
        return ", ".join(f"{label} {films:,}" for label, films in site.training_films.items())

    trained = Counter(name for line in run.rounds for name in line.contributors)
    rows: list[list[str | Cell]] = [
        [name, _LABELS[site.labels], mix(site)]
        + [count(site.splits.get(split)) for split in _SPLITS]
        + [f"{trained[name]} of {run.summary.rounds}"] * bool(run.summary.rounds)
        for name, site in run.sites.items()
    ]
    columns = ["site", "labels", "training classes"]
    columns += [f"{split} {run.noun}s" for split in _SPLITS.values()]
    columns += ["rounds trained"] * bool(run.summary.rounds)
    note = (
        f"Splits are by patient, and a {run.noun} with no patient id counts as its own patient. "
        "A class of too few patients is withheld."
    )
    return Table(columns, rows, "Each site's data", note, text_columns=3)


def _notes(run: Run) -> Iterator[str]:
    for name, site in run.sites.items():
        absences = Counter(line.absent[name] for line in run.rounds if name in line.absent)
        for why, rounds in absences.items():
            yield f"Site {name} missed {counted(rounds, 'round')}: it {why}."
        if name in run.summary.unfinished_sites:
            yield f"Site {name} missed the end of the run, and has no test scores yet."
        if site.left_out:
            counts = ", ".join(f"{why}: {files:,}" for why, files in site.left_out.items())
            yield f"Left out at {name}: {counts}."
    for name in run.never_joined:
        yield f"Site {name} was invited and never joined."


def releases(run: Run) -> Iterator[Block]:
    yield Text(
        "No image, file name or patient id left any site. A site sends only aggregates, withholds "
        "those of too few patients, and logs each one. Aggregates are not anonymous: there is no "
        "differential privacy or secure aggregation."
    )
    sent = {name: site.sent for name, site in run.sites.items() if site.sent and site.sent.replies}
    kinds = [kind for kind in _REPLIES if any(kind in one.replies for one in sent.values())]
    if not sent:
        yield Text("This run kept no tally of its messages. Each site's own audit log lists them.")
        return
    rows: list[list[str | Cell]] = []
    for name, one in sent.items():
        fewest = [tally.fewest_patients for tally in one.replies.values() if tally.fewest_patients]
        tallies = [_tally(one.replies.get(kind)) for kind in kinds]
        label = Cell(name, "counted only in part" * (not one.complete))
        rows.append([label, *tallies, f"{min(fewest):,}" if fewest else "none"])
    table = Table(
        ["site", *(_REPLIES[kind][0].lower() for kind in kinds), "smallest aggregate, in patients"],
        rows,
        "Messages that the server accepted",
        "A message that was repeated after a restart counts once. The site's audit log lists all.",
    )
    yield from folded_if_long(table.title, len(rows), [table])
    yield Facts(dict(_REPLIES[kind] for kind in kinds))


def _tally(replies: Replies | None) -> Cell:
    if replies is None:
        return Cell("0")
    return Cell(f"{replies.count:,}", counted(replies.numbers, "number"))
