"""The shell's view of `fedcxr.api`. Each command is a module with `add_parser`."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence

from fedcxr.cli import (
    adapt,
    check,
    export,
    predict,
    provision,
    report,
    server,
    simulate,
    site,
    study,
)
from fedcxr.errors import FedcxrError

COMMANDS = (simulate, study, check, predict, adapt, report, export, provision, server, site)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fedcxr",
        description="Train one chest X-ray model across hospitals while every image stays where "
        "it is. Research software, not a medical device.",
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser.parse_args(arguments)
    options.arguments = sys.argv[1:] if arguments is None else arguments
    for package in ("fedcxr", "fedcxr_site", "fedcxr_server"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.INFO)
    try:
        return int(options.run(options) or 0)
    except (FedcxrError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
