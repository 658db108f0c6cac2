"""`fedcxr predict`: a trained model's answers for new films."""

import argparse
from pathlib import Path

from fedcxr.cli.reading import add_reading_options, reading_settings


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "predict",
        help="write a run's probabilities for new films",
        description="Write one row for each frontal chest film or CT scan: its name, each "
        "class's probability, the likeliest class, and whether screening flags it.",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a finished run")
    add("films", type=Path, metavar="INPUT", help="a film, a scan, a folder or a table")
    add("--site", metavar="NAME", help="the hospital that took the films")
    add("--out", type=Path, required=True, metavar="FILE.csv")
    add("--masks", type=Path, metavar="FOLDER", help="also write each film's predicted mask")
    add("--overlays", type=Path, metavar="FOLDER", help="also write where the model attends")
    add_reading_options(parser, labels=False)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from fedcxr.api.predict import predict

    reading = reading_settings(options)
    table = predict(
        options.folder,
        options.films,
        site=options.site,
        out=options.out,
        masks=options.masks,
        overlays=options.overlays,
        **reading,
    )
    print(f"Wrote {len(table):,} predictions to {options.out}")
