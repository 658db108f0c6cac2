"""`fedcxr report`: a finished run's report and model card."""

import argparse
from pathlib import Path


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "report",
        help="write a run's report and model card again",
        description="Write report.html and model-card.md in RUN, from its aggregates alone.",
    )
    parser.add_argument("folder", type=Path, metavar="RUN", help="a finished run")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from fedcxr.api.report import report

    print(f"Wrote {report(options.folder)}, and the model card beside it.")
