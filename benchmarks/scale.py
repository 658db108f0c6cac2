"""How fedcxr grows: bytes per round, sites, rounds, Ray nodes, images, and input past its limits.

Each site has one thread. All but `bytes` use generated images.
"""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from footprint import MB, apart, own_memory
from harness import TUBERCULOSIS, print_table, spread, table_of
from ray_nodes import simulate_losing_a_node
from scale_data import limits, many_images

import fedcxr
from fedcxr.bundle import Bundle
from fedcxr.config.loading import load_config
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site

ONE_PROCESS = {"workers": 0, "threads": 1}


def watch_rounds(values: dict[str, Any], out: Path) -> tuple[list[dict[str, float]], Any]:
    """Running totals before each round, and the run's summary."""
    from fedcxr.experiments.simulation import run_simulation
    from fedcxr_server.roster import Roster
    from fedcxr_server.run_folder import open_run

    config = load_config(values)
    roster, marks = Roster(config.sites), []

    def observe(phase: str, _: Any) -> None:
        if phase == "training":
            sites = roster.sites.values()
            down, up = np.mean([(site.bytes_sent, site.bytes_received) for site in sites], 0)
            worker = max(map(own_memory, psutil.Process().children(recursive=True)), default=0)
            memory = {"server": own_memory(), "worker": worker}
            marks.append({"down": down, "up": up, "time": time.perf_counter(), **memory})

    with open_run(out, config, resume=False) as folder:
        return marks, run_simulation(folder, observe, None, roster)


def bytes_per_round(arguments: argparse.Namespace, out: Path) -> None:
    sites = {name: {"data": str(table_of(arguments.cohorts, name))} for name in TUBERCULOSIS}
    rows, aurocs = [], {}
    for compression in (False, True):
        downs, ups, aurocs[compression] = [], [], []
        for seed in range(arguments.seeds):
            config = {
                "task": {"classes": ["normal", "tuberculosis"]},
                "sites": sites,
                "seed": seed,
                "rounds": arguments.rounds,
                "aggregation": {"compression": compression},
                "selection": {"method": "last"},  # The warm start is never rounded.
                "evaluation": {"local_baseline": False},
                "simulation": ONE_PROCESS,
            }
            marks, summary = watch_rounds(config, out / f"{compression}-{seed}")
            # The last round, since the first request has next to nothing to send.
            downs.append((marks[-1]["down"] - marks[-2]["down"]) / MB)
            ups.append((marks[-1]["up"] - marks[-2]["up"]) / MB)
            aurocs[compression].append(summary["mean_test_auroc"])
        rows.append([compression, spread(downs), spread(ups), spread(aurocs[compression])])
    print_table(["compression", "MB to a site", "MB from a site", "mean test AUROC"], rows)
    print("AUROC with less without, by seed:", np.subtract(aurocs[True], aurocs[False]).round(4))


def small_federation(out: Path, sites: int, rounds: int, encoder: str) -> dict[str, Any]:
    """As little training as a round can hold, so that what is left is the federation's own cost."""
    tables = [write_site(out / f"films{n}", Hospital(40, 0.5), 32) for n in range(sites)]
    return {
        "task": {"classes": list(CLASSES)},
        "sites": {f"site{n}": {"data": str(table)} for n, table in enumerate(tables)},
        "model": {"encoder": encoder, "weights": "none", "image_size": 32},
        "rounds": rounds,
        "training": {"local_steps": 1, "batch_size": 4, "batch_norm": "frozen"},
        "selection": {"method": "last"},
        "evaluation": {"local_baseline": False},
        "nuisance_directions": False,
        "simulation": ONE_PROCESS,
    }


def measure_federation(config: dict[str, Any], out: Path) -> list[str]:
    marks, _ = watch_rounds(config, out)
    rounds = config["rounds"]
    at = [marks[number] for number in (max(1, rounds // 10), (rounds + 1) // 2, rounds)]
    memory = [", ".join(f"{mark[part]:.0f}" for mark in at) for part in ("server", "worker")]
    return [*memory, f"{(marks[-1]['time'] - marks[0]['time']) / rounds:.2f}"]


def many_sites(arguments: argparse.Namespace, out: Path) -> None:
    rows = []
    for sites in arguments.sites:
        config = small_federation(out, sites, arguments.rounds, arguments.encoder)
        config["simulation"] = {"workers": 2, "threads": 1}
        rows.append([sites, *apart(measure_federation, config, out / f"run{sites}")])
    print("Memory is after a tenth of the rounds, half of them, and all.\n")
    print_table(["sites", "the server, MB", "the larger Ray worker, MB", "s a round"], rows)


def lost_node(arguments: argparse.Namespace, out: Path) -> None:
    logging.basicConfig(format="%(message)s")
    config = small_federation(out, arguments.sites, 20, "compact")
    simulate_losing_a_node(config, out / "cluster", after_round=2)
    alone = fedcxr.simulate(config, out=out / "alone")
    same = Bundle.load(out / "cluster").digest() == Bundle.load(alone.path).digest()
    print("The model is", "the same as" if same else "NOT that of", "a run in one process.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name: str, measure: Callable[..., None]) -> Callable[..., Any]:
        own = commands.add_parser(name)
        own.set_defaults(measure=measure)
        return own.add_argument

    option = command("bytes", bytes_per_round)
    option("cohorts", type=Path, help="a folder with COHORT/manifest.csv in it")
    option("--seeds", type=int, default=3)
    option("--rounds", type=int, default=2)
    option = command("sites", many_sites)
    option("--sites", type=int, nargs="+", default=[10, 100])
    option("--rounds", type=int, default=2)
    option("--encoder", default="mobilenetv3_small_100")
    command("cluster", lost_node)("--sites", type=int, default=4)
    option = command("images", many_images)
    option("--images", type=int, nargs="+", default=[11_212, 112_120])
    option("--size", type=int, default=224)
    command("limits", limits)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as out:
        os.environ.update(
            FEDCXR_CACHE=f"{out}/cache", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"
        )
        arguments.measure(arguments, Path(out))


if __name__ == "__main__":
    main()
