"""Three labelled tuberculosis cohorts: test AUROC, and whole-process time from a cold cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import yaml
from harness import TUBERCULOSIS, options, print_table, spread, table_of

VARIANTS = {"warm start only (`rounds: 0`)": ["--set", "rounds=0"], "defaults": []}


def timed_run(config: Path, run: Path, arguments: list[str]) -> tuple[float, dict]:
    command = [Path(sys.executable).with_name("fedcxr"), "simulate", config, "--out", run]
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        environment = os.environ | {"FEDCXR_CACHE": cache}
        subprocess.run([*command, *arguments], env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - started
    return seconds, json.loads((run / "summary.json").read_text())


def main() -> None:
    given = options(__doc__, seeds=10).parse_args()
    given.out.mkdir(parents=True)
    config = given.out / "config.yaml"
    sites = {name: {"data": str(table_of(given.cohorts, name))} for name in TUBERCULOSIS}
    task = {"classes": ["normal", "tuberculosis"]}
    config.write_text(yaml.safe_dump({"task": task, "sites": sites}))
    rows = []
    for number, (variant, arguments) in enumerate(VARIANTS.items()):
        runs = [
            timed_run(config, given.out / f"{number}-{seed}", [*arguments, f"--set=seed={seed}"])
            for seed in range(given.seeds)
        ]
        seconds, summaries = zip(*runs, strict=True)
        aurocs = [
            spread(run["sites"][site]["test"]["auroc"] for run in summaries) for site in sites
        ]
        mean = spread(run["mean_test_auroc"] for run in summaries)
        rows.append([variant, mean, *aurocs, f"{median(seconds):.1f}", f"{max(seconds):.1f}"])
    print_table(["", "mean AUROC", *sites, "median s", "slowest s"], rows)


if __name__ == "__main__":
    main()
