"""`fedcxr server`: start, status and stop."""

import argparse
from functools import partial
from pathlib import Path

from fedcxr.cli.serving import add_metrics_options, add_set_option, metrics_settings, supervise


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("server", help="run the centre of a real federation")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    start = actions.add_parser(
        "start",
        help="serve a run until it ends",
        description="Serve a run until it ends. The same command continues a run that was "
        "interrupted, and serves a finished one to the sites that missed its end.",
    )
    add = start.add_argument
    add("kit", type=Path, metavar="KIT", help="KITS/server, from fedcxr provision")
    add("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
    add("--config", type=Path, metavar="CONFIG", help="another YAML file than the kit's")
    add_set_option(start, "federation.quorum=2")
    add("--listen", metavar="HOST:PORT", help="another address than the kit's to listen on")
    add("--trial", action="store_true", help="one round, after which the sites keep waiting")
    add_metrics_options(start)
    start.set_defaults(run=lambda options: supervise(options, partial(_start, options)))

    for name, run, meaning in (
        ("status", _status, "who is doing what"),
        ("stop", _stop, "stop the server; no completed round is lost"),
    ):
        action = actions.add_parser(name, help=meaning)
        action.add_argument("folder", type=Path, metavar="RUN", help="the run's folder")
        action.set_defaults(run=run)


def _start(options: argparse.Namespace) -> None:
    from fedcxr.api.server import start_server
    from fedcxr.cli.results import print_results

    summary = start_server(
        options.kit,
        out=options.out,
        config=options.config,
        overrides=options.overrides,
        listen=options.listen,
        trial=options.trial,
        **metrics_settings(options),
    )
    print_results(summary, options.out)
    if unfinished := summary.get("unfinished_sites"):
        print(f"Run this command again to serve the model to {', '.join(unfinished)}.")


def _status(options: argparse.Namespace) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from fedcxr.api.server import server_status

    status = server_status(options.folder)
    if status.phase == "done":
        server = "The run has finished"
    elif status.process() and status.is_fresh:
        server = f"The server is running ({status.phase})"
    elif status.process():
        server = "The server is restarting, or its disk is full; this is as it last was"
    else:
        server = "The server is not running; this is as it last was"
    print(
        f"{server}. {status.rounds_completed} of {status.rounds} rounds are complete. "
        f"Quorum: {status.quorum} of {len(status.sites)} sites."
    )
    table = Table("site", "state", "last heard", "last round", "steps", box=box.SIMPLE_HEAD)
    for name, site in status.sites.items():
        heard = f"{status.written - site.last_seen:.0f} s ago" if site.last_seen else "never"
        steps = f"{site.health.steps:,}" if site.health else ""
        table.add_row(name, site.describe(status.written), heard, str(site.last_round), steps)
    Console(markup=False, emoji=False, highlight=False).print(table)
    for name, site in status.sites.items():
        if site.trouble:
            print(f"Site {name} {site.trouble}.")


def _stop(options: argparse.Namespace) -> None:
    from fedcxr.api.server import stop_server

    if stop_server(options.folder):
        print("Stopped. `fedcxr server start` continues from the last completed round.")
    else:
        print(f"No server is running {options.folder} on this machine.")
