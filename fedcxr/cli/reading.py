"""Options that say how to read a table or folder. They are a site's data keys."""

import argparse
from pathlib import Path
from typing import Any

_PLAIN = ("images", "name_pattern", "sheet", "encoding", "chest_body_parts", "series")


def add_reading_options(parser: argparse.ArgumentParser, *, labels: bool) -> None:
    add = parser.add_argument_group("reading the data").add_argument
    add("--images", type=Path, metavar="FOLDER", help="where to look for a table's films")
    add(
        "--column",
        dest="columns",
        action="append",
        type=pair,
        metavar="KEY=HEADER",
        help="the table's header for image, label, patient_id and so on; repeatable",
    )
    if labels:
        add(
            "--label-map",
            action="append",
            type=pair,
            metavar="VALUE=CLASS",
            help="a label's class; '*' is every other label, and no class excludes it; repeatable",
        )
        add("--name-pattern", metavar="PATTERN", help="labels in file names: '*_{label}.png'")
    add("--sheet", metavar="NAME", help="the workbook's sheet")
    add("--encoding", metavar="NAME", help="a CSV file's encoding (default: UTF-8)")
    add("--chest-body-parts", nargs="+", metavar="PART", help="DICOM body parts to accept")
    add("--series", nargs="+", metavar="WORD", help="a CT series' number, or a word describing it")


def reading_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Only those that were given."""
    settings = {name: getattr(options, name, None) for name in _PLAIN}
    settings["columns"] = dict(options.columns or [])
    settings["label_map"] = {
        value: None if name in ("", "null") else name
        for value, name in getattr(options, "label_map", None) or []
    }
    return {name: value for name, value in settings.items() if value}


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} needs an equals sign, as in label=Diagnosis")
    return key.strip(), value.strip()
