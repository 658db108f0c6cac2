"""fedcxr against its peers, in turn, on the same films, split, encoder and cores.

`speed.py tune ...` searches the peers' learning rate instead. docs/speed.md has the method.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import fmean, median

from harness import print_table
from huggingface_hub.constants import HF_HUB_CACHE
from speed_rows import ENCODER, SIZES, TARGET, TUNING_SEED, Bench

from fedcxr.machine import cores

FRAMEWORKS = ("flower", "flare")
ROWS = {
    "auroc": FRAMEWORKS,
    "large": FRAMEWORKS,
    "small": FRAMEWORKS,
    "gpu": ("torch",),
    "predict": ("loop",),
    "help": (),
}
SEEDS = {"auroc": 9}  # How many rounds a peer needs varies widely.
LINES = (
    ("auroc", "after_start_up", f"To reach and hold AUROC {TARGET}, after start-up"),
    ("auroc", "after_decoding", "... if fedcxr's decoding counts as start-up"),
    ("auroc", "start_up", "... start-up"),
    ("auroc", "from_launch", "... from launch"),
    ("auroc", "wall", "... whole process"),
    ("auroc", "cpu", "... CPU seconds"),
    ("large", "wall", "The same work from large files"),
    ("large", "cpu", "... CPU seconds"),
    ("small", "wall", "The same work from 256 px files"),
    ("small", "cpu", "... CPU seconds"),
    ("gpu", "images_a_second", "Training on a GPU, in images a second"),
    ("predict", "wall", "`predict` on DICOM files"),
    ("predict", "cpu", "... CPU seconds"),
    ("help", "help", "`fedcxr --help`"),
    ("help", "error", "A config error"),
)


def with_range(values: list[float], unit: str = "") -> str:
    def show(value: float) -> str:
        return f"{value:.3g}{unit}" if math.isfinite(value) else "∞" if unit else "never"

    ends = f" ({show(min(values))} to {show(max(values))})" if len(values) > 1 else ""
    return show(median(values)) + ends


def report(bench: Bench) -> None:
    """All that is in --out. Each seed's ratio is to that seed's faster peer."""
    table = []
    for row, figure, title in LINES:
        runs = {
            name: {
                seed: json.loads(file.read_text())
                for seed in range(TUNING_SEED)
                if (file := bench.result_file(row, name, seed)).exists()
            }
            for name in ("fedcxr", *ROWS[row])
        }
        if not (ours := runs.pop("fedcxr")):
            table += [] if title.startswith("...") else [[title, "unmeasured", "", "", "", ""]]
            continue
        ratios = [
            run[figure] / max(theirs) if figure == "images_a_second" else min(theirs) / run[figure]
            for seed, run in ours.items()
            if (theirs := [peer[seed][figure] for peer in runs.values() if seed in peer])
            and min(*theirs, run[figure]) < math.inf
        ]
        peers = [
            f"{name} {with_range([run[figure] for run in peer.values()])}"
            for name, peer in runs.items()
            if peer
        ]
        load = fmean(run["load"] for each in (ours, *runs.values()) for run in each.values())
        seconds = with_range([run[figure] for run in ours.values()])
        ratio = with_range(ratios, "x") if ratios else ""
        table.append([title, seconds, "; ".join(peers), ratio, len(ours), f"{load:.1f}"])
    print(f"{bench.given.size.capitalize()} size, {cores()} cores. Medians, and their range.\n")
    print_table(["", "fedcxr, s", "peers, s", "ratio", "seeds", "load"], table)


def compare(bench: Bench) -> None:
    given, started = bench.given, time.monotonic()
    seeds = {row: given.seeds or SEEDS.get(row, 3) for row in given.rows}
    turns = sorted((seed, row) for row in seeds for seed in range(seeds[row]))
    for seed, row in turns:
        if time.monotonic() - started > 60 * given.minutes:
            break
        peers = [peer for peer in ROWS[row] if peer in given.peers or peer not in FRAMEWORKS]
        for contender in ("fedcxr", *peers):
            bench.measure(row, contender, seed)
    report(bench)


def tune(bench: Bench) -> None:
    """On a split of its own, and with no framework, since the mathematics is the same."""
    table = []
    for frozen, rate in product((False, True), bench.given.rates):
        recipe = {"learning_rate": rate, "frozen_batch_norm": frozen, "rounds": bench.given.rounds}
        aurocs = bench.measure("auroc", "torch", TUNING_SEED, **recipe)["aurocs"]
        table.append(
            [rate, "frozen" if frozen else "trained", " ".join(map("{:.3f}".format, aurocs))]
        )
    print_table(["learning rate", "BatchNorm", "mean AUROC by round"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("job", nargs="?", choices=["compare", "tune"], default="compare")
    add("cohorts", type=Path, help="a folder with COHORT/manifest.csv in it")
    add("--out", type=Path, required=True, help="finished measurements here are reused")
    add("--rows", nargs="*", choices=ROWS, default=[row for row in ROWS if row != "gpu"])
    add("--seeds", type=int, help="default: 9 for auroc, and 3 for the other rows")
    add("--peers", nargs="*", choices=FRAMEWORKS, default=FRAMEWORKS)
    add("--minutes", type=float, default=math.inf, help="begin no row after this long")
    add("--size", choices=SIZES, default="full", help="tiny only shows that a row runs")
    add("--actors", type=int, help="Flower's (default: one a site)")
    add("--inputs", type=Path, help="where the generated films are kept (default: in --out)")
    add("--flare", type=Path, help="FLARE's environment, made if need be (default: in --out)")
    add("--rates", nargs="+", type=float, default=[1e-4, 3e-4, 1e-3], help="to tune over")
    add("--rounds", type=int, default=8, help="to tune for")
    given = parser.parse_args()
    bench = Bench(given)
    os.environ["FEDCXR_CACHE"] = str(bench.inputs / "cache")
    download = f"import timm; timm.create_model({ENCODER!r}, pretrained=True)"
    if not list(Path(HF_HUB_CACHE).glob(f"models--timm--{ENCODER}.*")):
        subprocess.run([sys.executable, "-c", download], check=True)
    {"compare": compare, "tune": tune}[given.job](bench)


if __name__ == "__main__":
    main()
