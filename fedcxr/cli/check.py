"""`fedcxr check`: what a site's data holds and what is wrong with it."""

import argparse
from pathlib import Path

from fedcxr.cli.reading import add_reading_options, reading_settings
from fedcxr.errors import ConfigError


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "check",
        help="list what a site's data holds and what is wrong with it",
        description="Read every film or CT scan, and list the counts and every fault. "
        "The exit status is 1 if there is a fault.",
    )
    add = parser.add_argument
    add(
        "data",
        type=Path,
        nargs="?",
        metavar="DATA",
        help="a table, a folder, a film, a scan, or a run's .yaml file",
    )
    add("--kit", type=Path, metavar="KIT", help="read the data as this site's kit says")
    add("--site", metavar="NAME", help="check only this site of the .yaml file")
    add("--classes", nargs="+", metavar="CLASS", help="the task's classes (default: any label)")
    add("--labels", choices=["train", "evaluate-only", "none"], help="what labels are used for")
    add("--modality", choices=["xray", "ct"], help="default: xray, unless there is only CT")
    add_reading_options(parser, labels=True)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from fedcxr.api.check import check, check_config, check_kit

    settings = reading_settings(options)
    if options.classes:
        settings["classes"] = [name for word in options.classes for name in word.split(",") if name]
    if options.labels:
        settings["labels"] = options.labels
    if options.modality:
        settings["modality"] = options.modality
    if not (options.data or options.kit):
        raise ConfigError("Give the DATA to check, or a --kit whose site.yaml names it.")
    if not options.kit and options.data.suffix.lower() in (".yaml", ".yml"):
        if settings:
            raise ConfigError(f"Set {', '.join(settings)} in {options.data}, not as an option.")
        reports = check_config(options.data, site=options.site)
        print("\n\n".join(f"Site {name}: {report}" for name, report in reports.items()))
        return int(not all(report.ok for report in reports.values()))

    if options.site:
        raise ConfigError("--site chooses a site of a run's .yaml file. Give that file as DATA.")
    if options.kit:
        report = check_kit(options.kit, options.data, **settings)
    else:
        report = check(options.data, **settings)
    print(report)
    return int(not report.ok)
