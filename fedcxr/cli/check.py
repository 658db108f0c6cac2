"""`fedcxr check`: what a site's data holds and what is wrong with it."""

import argparse
from pathlib import Path

from fedcxr.errors import ConfigError

# Options that go to the API under their own names.
_DATA_OPTIONS = (
    "classes",
    "labels",
    "images",
    "columns",
    "label_map",
    "name_pattern",
    "sheet",
    "encoding",
    "chest_body_parts",
)


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "check",
        help="list what a site's data holds and what is wrong with it",
        description="Read every film, and list the counts and every fault. "
        "The exit status is 1 if there is a fault.",
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a table, a folder, a film, or a run's .yaml file")
    add("--site", metavar="NAME", help="check only this site of the .yaml file")
    add("--classes", nargs="+", metavar="CLASS", help="the task's classes (default: any label)")
    add("--labels", choices=["train", "evaluate-only", "none"], help="what labels are used for")
    add("--images", type=Path, metavar="FOLDER", help="where to look for a table's films")
    add(
        "--column",
        dest="columns",
        action="append",
        type=_pair,
        metavar="KEY=HEADER",
        help="the table's header for image, label, patient_id and so on; repeatable",
    )
    add(
        "--label-map",
        action="append",
        type=_pair,
        metavar="VALUE=CLASS",
        help="a label's class; '*' is every other label, and no class excludes it; repeatable",
    )
    add("--name-pattern", metavar="PATTERN", help="labels in file names, as in '*_{label}.png'")
    add("--sheet", metavar="NAME", help="the workbook's sheet")
    add("--encoding", metavar="NAME", help="a CSV file's encoding (default: UTF-8)")
    add("--chest-body-parts", nargs="+", metavar="PART", help="DICOM body parts to accept")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from fedcxr.api.check import check, check_config

    settings = {name: value for name in _DATA_OPTIONS if (value := getattr(options, name))}
    if options.data.suffix.lower() in (".yaml", ".yml"):
        if settings:
            raise ConfigError(f"Set {', '.join(settings)} in {options.data}, not as an option.")
        reports = check_config(options.data, site=options.site)
        print("\n\n".join(f"Site {name}: {report}" for name, report in reports.items()))
        return int(not all(report.ok for report in reports.values()))

    if options.site:
        raise ConfigError("--site chooses a site of a run's .yaml file. Give that file as DATA.")
    if options.classes:
        settings["classes"] = [name for word in options.classes for name in word.split(",") if name]
    settings["columns"] = dict(options.columns or [])
    settings["label_map"] = {
        value: None if name in ("", "null") else name for value, name in options.label_map or []
    }
    report = check(options.data, **settings)
    print(report)
    return int(not report.ok)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} needs an equals sign, as in label=Diagnosis")
    return key.strip(), value.strip()
