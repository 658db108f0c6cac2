"""`fedcxr site`: start, doctor, audit and keygen."""

import argparse
import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fedcxr.cli.serving import add_metrics_options, metrics_settings, supervise

_VERDICTS = {True: "ok", False: "FIX", None: "-"}
_KINDS = {
    "Joined": "counts of films and patients",
    "Described": "feature statistics or validation scores",
    "Trained": "a round's results",
    "Finished": "test scores",
}
_ARRAYS_SHOWN = 6


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    actions = commands.add_parser("site", help="run a hospital's client").add_subparsers(
        required=True, metavar="ACTION"
    )

    def action(name: str, run: Callable[..., Any], meaning: str) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=meaning, description=f"{meaning.capitalize()}.")
        parser.add_argument("kit", type=Path, metavar="KIT", help="this site's kit")
        parser.set_defaults(run=run)
        return parser

    start = action(
        "start",
        lambda options: supervise(options, partial(_start, options)),
        "take part in the server's run, and end with its model",
    )
    doctor = action("doctor", _doctor, "check the data, the device and the way to the server")
    for parser in (start, doctor):
        parser.add_argument("--data", type=Path, help="a table or folder, if not site.yaml's")
    start.add_argument("--stay", action="store_true", help="keep waiting for the next run")
    add_metrics_options(start)
    audit = action("audit", _audit, "list everything that has left this site")
    audit.add_argument("--json", action="store_true", help="whole entries, one a line")
    keygen = action("keygen", _keygen, "make this site's own key")
    keygen.add_argument("--replace", action="store_true", help="discard the present key")


def _start(options: argparse.Namespace) -> None:
    from fedcxr.api.site import start_site

    start_site(options.kit, data=options.data, stay=options.stay, **metrics_settings(options))
    print(f"The run has ended. Next: fedcxr predict {options.kit / 'runs/latest'} FILMS --out FILE")


def _doctor(options: argparse.Namespace) -> int:
    from fedcxr.api.site import examine_site

    failed = False
    for finding in examine_site(options.kit, data=options.data):
        print(f"{_VERDICTS[finding.ok]:<4}{finding.check:<13}{finding.detail}", flush=True)
        failed |= finding.ok is False
    return int(failed)


def _audit(options: argparse.Namespace) -> None:
    from fedcxr.api.site import audit_log

    releases = 0
    for entry in audit_log(options.kit):
        releases += entry is not None
        if options.json:
            print(json.dumps(entry))
        else:
            print(_in_words(entry) if entry else "A line that was cut short or altered.\n")
    if not options.json:
        print(f"{releases:,} releases in all." if releases else "Nothing has left this site.")


def _in_words(entry: dict[str, Any]) -> str:
    patients = ", ".join(
        f"{part.rstrip('.')} {count:,}" for part, count in entry["patients"].items()
    )
    shapes = entry["shapes"]
    arrays = [f"{part} {tuple(shape)}" for part, shape in list(shapes.items())[:_ARRAYS_SHOWN]]
    numbers = sum(map(math.prod, shapes.values()))
    lines = [
        f"{entry['time']}  run {entry['run'][:8]}  after round {entry['after_round']}: "
        + _KINDS.get(entry["kind"], entry["kind"]),
        f"  patients behind each part: {patients or 'nothing was released'}",
        f"  {len(shapes):,} arrays, {numbers:,} numbers"
        + (f": {', '.join(arrays)}" if arrays else "")
        + ", ..." * (len(shapes) > _ARRAYS_SHOWN),
        f"  sha256 {entry['sha256']}",
    ]
    # Group names come from a table and from the server, and must not drive a terminal.
    return "".join("".join(filter(str.isprintable, line)) + "\n" for line in lines)


def _keygen(options: argparse.Namespace) -> None:
    from fedcxr.api.site import make_site_key

    public = make_site_key(options.kit, replace=options.replace)
    print(f"Send {public} to the coordinator. The private key beside it never leaves this site.")
