"""What the commands that run for hours share."""

import argparse
import logging
from collections.abc import Callable
from typing import Any


def add_set_option(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"change a setting, as in {example}; repeatable",
    )


def add_metrics_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--metrics-port", type=int, metavar="N", help="serve Prometheus metrics on this port")
    add(
        "--metrics-host",
        default="127.0.0.1",
        metavar="HOST",
        help="where to serve them; they have no password (default: %(default)s)",
    )


def metrics_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {"metrics_port": options.metrics_port, "metrics_host": options.metrics_host}


def supervise(options: argparse.Namespace, job: Callable[[], None]) -> int:
    from fedcxr.deployment.supervisor import supervised

    timed = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    for package in ("fedcxr", "fedcxr_site", "fedcxr_server"):
        for handler in logging.getLogger(package).handlers:
            handler.setFormatter(timed)
    return supervised(options.arguments, job)
