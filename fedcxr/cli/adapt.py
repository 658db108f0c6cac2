"""`fedcxr adapt`: a profile for a hospital that did not take part."""

import argparse
from pathlib import Path

from fedcxr.cli.reading import add_reading_options, reading_settings


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "adapt",
        help="fit a run's model to a hospital that did not take part",
        description="Fit a profile to a hospital's own films, on this machine, and save it in RUN.",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a finished run")
    add("data", type=Path, metavar="DATA", help="a table or a folder of the hospital's films")
    add("--site", required=True, metavar="NAME", help="what `predict --site` will call it")
    add(
        "--prevalence",
        nargs="+",
        metavar="CLASS=SHARE",
        help="for films without labels: like-others, or shares such as tuberculosis=0.05",
    )
    add("--replace", action="store_true", help="replace this site's profile")
    add("--skip-faults", action="store_true", help="leave out films that `check` finds fault with")
    add_reading_options(parser, labels=True)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from fedcxr.api.adapt import adapt
    from fedcxr.config.prevalence import in_words

    stated = options.prevalence
    if stated and all("=" in word for word in stated):
        stated = dict(
            pair.partition("=")[::2] for word in stated for pair in word.split(",") if pair
        )
    elif stated:
        stated = " ".join(stated)
    prevalence = adapt(
        options.folder,
        options.data,
        site=options.site,
        prevalence=stated,
        replace=options.replace,
        skip_faults=options.skip_faults,
        **reading_settings(options),
    )
    basis = "stated" if stated else "counted"
    print(
        f"Saved the profile of {options.site}, for a {basis} prevalence of {in_words(prevalence)}."
    )
