"""`fedcxr simulate`: a federation on Ray."""

import argparse
from pathlib import Path

from fedcxr.cli.serving import add_metrics_options, add_set_option, metrics_settings
from fedcxr.errors import ConfigError


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "simulate",
        help="train a federation of simulated hospitals on Ray",
        description="Train a federation of simulated hospitals on Ray. "
        "With no CONFIG, run the demo on synthetic phantoms.",
    )
    add = parser.add_argument
    add("config", type=Path, nargs="?", metavar="CONFIG", help="a YAML file")
    add("--out", type=Path, metavar="RUN", help="the run's folder (default: a new one in runs/)")
    add_set_option(parser, "training.learning_rate=1e-4")
    add("--demo", choices=["xray", "ct"], help="which demo to run, with no CONFIG (default: xray)")
    add("--resume", action="store_true", help="continue the run in RUN")
    add("--ray-address", metavar="ADDRESS", help="join this Ray cluster instead of starting one")
    add_metrics_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from fedcxr.api.simulate import simulate

    if options.demo and options.config:
        raise ConfigError("--demo runs on phantoms of its own. Leave out either it or CONFIG.")
    result = simulate(
        options.config,
        out=options.out,
        overrides=options.overrides,
        demo=options.demo or "xray",
        resume=options.resume,
        ray_address=options.ray_address,
        progress=True,
        **metrics_settings(options),
    )

    from fedcxr.cli.results import print_results

    print_results(result.summary, result.path)
    if options.config is None and not options.resume:
        print("These images are synthetic phantoms; the scores say nothing about patients.")
