"""Each command as a whole process, with a cold cache, on a small input and one ten times larger.

    python benchmarks/commands.py --out DIR [--rows check adapt] [--scales 1 10]

The inputs are phantoms that guided no tuning. They are drawn once, and kept in DIR.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from harness import print_table
from stopwatch import fresh_environment, time_command

import fedcxr
from fedcxr.experiments.ct_phantoms import Case, write_scans
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site

FILMS, SCANS, SITES = 300, 50, 3  # at scale 1
FILM_SIZE, SCAN_SHAPE = 256, (24, 96, 96)
FINDINGS = ("healthy", "covid19")
SCANNERS = {"north": {}, "south": {"gamma": 1.4, "noise": 0.03, "zoom": 0.93}}


class Inputs:
    """Each is made when it is first needed, outside the timing."""

    def __init__(self, folder: Path, scale: int) -> None:
        self.folder, self.scale = folder, scale
        self.film_count, self.scan_count = FILMS * scale, SCANS * scale

    def films(self, site: str = "north") -> Path:
        table = self.folder / f"films-{self.scale}" / site / "manifest.csv"
        if not table.exists():
            write_site(table.parent, Hospital(self.film_count, 0.5, **SCANNERS[site]), FILM_SIZE)
        return table

    def scans(self) -> Path:
        """Of two centres."""
        table = self.folder / f"scans-{self.scale}" / "manifest.csv"
        if not table.exists():
            cases = range(2 * self.scan_count)
            drawn = [Case(FINDINGS[n % 2], "MF"[n // 2 % 2], n // self.scan_count) for n in cases]
            write_scans(table.parent, drawn, SCAN_SHAPE)
        return table

    def config(self, name: str, **settings: Any) -> Path:
        if "sites" not in settings:
            settings["sites"] = {site: {"data": str(self.films(site))} for site in SCANNERS}
        path = self.folder / f"{name}-{self.scale}.yaml"
        path.write_text(yaml.safe_dump({"task": {"classes": list(CLASSES)}} | settings))
        return path

    def ct_config(self) -> Path:
        return self.config(
            "ct",
            task={"modality": "ct", "classes": list(FINDINGS)},
            sites={"centre": {"data": str(self.scans()), "split_by": "centre"}},
            model={"encoder": "mobilenetv3_small_100", "image_size": 96, "volume": {"depth": 8}},
        )

    def run(self, config: Path) -> Path:
        """The warm start alone. It also downloads the encoder, which a timed command cannot."""
        if not ((run := config.with_suffix("")) / "summary.json").exists():
            shutil.rmtree(run, ignore_errors=True)
            fedcxr.simulate(config, out=run, overrides={"rounds": 0, "simulation.workers": 0})
        return run

    def model(self, encoder: str = "mobilenetv3_small_100") -> Path:
        small = Inputs(self.folder, 1)
        sites = {"north": {"data": str(small.films())}}
        return small.run(small.config(encoder, sites=sites, model={"encoder": encoder}))


Row = tuple[str, list[str | Path]]  # what the input is, and the command's arguments


def check(inputs: Inputs) -> Row:
    return f"{inputs.film_count:,} films with masks", ["check", inputs.films()]


def adapt(inputs: Inputs) -> Row:
    line = ["adapt", inputs.model(), inputs.films("south"), "--site", "south", "--replace"]
    return f"{inputs.film_count:,} labelled films", line


def report(inputs: Inputs) -> Row:
    count = SITES * inputs.scale
    sites = {"site": {"data": str(inputs.films()), "split_into": count}}
    config = inputs.config("sites", sites=sites, model={"image_size": 64})
    return f"{count} sites", ["report", inputs.run(config)]


def export(inputs: Inputs) -> Row:
    run = inputs.model() if inputs.scale == 1 else inputs.model("resnet18")
    megabytes = (run / "model.safetensors").stat().st_size / 1e6
    return f"a model of {megabytes:.0f} MB", ["export", run, "--site", "north"]


def study_transfer(inputs: Inputs) -> Row:
    inputs.model()
    line = ["study", "transfer", inputs.config("transfer"), "--out", "out"]
    return f"2 × {inputs.film_count:,} films, 180 models", line


def study_compare(inputs: Inputs) -> Row:
    inputs.model()
    config = inputs.config("compare", model={"image_size": 64}, study={"seeds": 1})
    line = ["study", "compare", config, "--out", "out"]
    return f"2 × {inputs.film_count:,} films, 6 methods, one seed, 64 px", line


def ct_simulate(inputs: Inputs) -> Row:
    inputs.model()
    line = ["simulate", inputs.ct_config(), "--out", "out"]
    return f"2 × {inputs.scan_count:,} scans, 8 slices at 96 px", line


def ct_predict(inputs: Inputs) -> Row:
    run = inputs.run(Inputs(inputs.folder, 1).ct_config())
    line = ["predict", run, inputs.scans(), "--site", "centre-0", "--out", "out.csv"]
    return f"{2 * inputs.scan_count:,} scans", line


ROWS: dict[str, Callable[[Inputs], Row]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        check,
        adapt,
        report,
        export,
        study_transfer,
        study_compare,
        ct_simulate,
        ct_predict,
    )
}


def measure(name: str, inputs: Inputs) -> list[str]:
    size, arguments = ROWS[name](inputs)
    folder = inputs.folder / "timed" / f"{name}-{inputs.scale}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command, before = [Path(sys.executable).with_name("fedcxr"), *arguments], sum(os.times()[2:4])
    with fresh_environment() as environment:
        timed = time_command(command, folder, environment)
    # Sampling misses much of a brief command, and the kernel's count misses Ray's workers.
    cpu = max(timed["cpu"], sum(os.times()[2:4]) - before)
    row = [name, size, *(f"{value:.1f}" for value in (timed["wall"], cpu, timed["load"]))]
    print(*row, sep=", ", file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True, help="inputs here are reused")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    given = parser.parse_args()
    folder = given.out.resolve()
    os.environ["FEDCXR_CACHE"] = str(folder / "cache")
    rows = [measure(name, Inputs(folder, scale)) for name in given.rows for scale in given.scales]
    print_table(["command", "input", "wall, s", "CPU, s", "load"], rows)


if __name__ == "__main__":
    main()
