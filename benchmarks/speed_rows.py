"""What speed.py measures: each row of its table, for fedcxr and for a peer."""

import argparse
import json
import math
import os
import shutil
import site
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from speed_inputs import CLASSES, cohort_films, dicom_folder, split_tables
from stopwatch import fresh_environment, time_command

from fedcxr.machine import cores

PEERS = Path(__file__).resolve().with_name("peers")
FEDCXR = Path(sys.executable).with_name("fedcxr")
FLARE = "nvflare==2.9.0"
ENCODER = "mobilenetv3_small_100"
TARGET, HELD_FOR, MOST_ROUNDS = 0.87, 3, 15
TUNED = {"learning_rate": 3e-4, "frozen_batch_norm": False}
TUNING_SEED = 100
HELD_OUT = {"validation": 0.3, "test": 0.0}
USUAL_SPLIT = {"validation": 0.1, "test": 0.2}
# What the peers do not do.
NO_EXTRAS = {
    "warm_start": False,
    "site_standardisation": False,
    "nuisance_directions": False,
    "evaluation": {"local_baseline": False, "calibration": False},
    "selection": {"method": "last"},
}
SIZES = {
    "full": {"films": None, "size": 224, "pixels": 2000, "dicoms": 1000, "rounds": 5, "steps": 12},
    "tiny": {"films": 40, "size": 64, "pixels": 400, "dicoms": 40, "rounds": 2, "steps": 2},
}
GPU_BATCH, GPU_STEPS = 64, 100

Figures = dict[str, Any]


class Bench:
    """Each row is a method that takes a contender and a seed, and runs in an empty folder."""

    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.sizes = given, SIZES[given.size]
        self.out = given.out.resolve() / given.size
        self.films = cohort_films(given.cohorts, self.sizes["films"])
        self.inputs = (given.inputs or given.out).resolve() / given.size / "inputs"

    def result_file(self, row: str, contender: str, seed: int) -> Path:
        return self.out / f"{row}-{contender}-{seed}.json"

    def measure(self, row: str, contender: str, seed: int, **options: Any) -> Figures:
        result = self.result_file(row, "-".join(map(str, (contender, *options.values()))), seed)
        if not result.exists():
            self.folder = result.with_suffix("")
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            figures = getattr(self, row)(contender, seed, **options)
            result.write_text(json.dumps(figures))
            print(result.stem, json.dumps(figures), file=sys.stderr)
        return json.loads(result.read_text())

    def auroc(self, contender: str, seed: int, **recipe: Any) -> Figures:
        tables = split_tables(self.films, self.inputs, HELD_OUT, seed)
        if contender == "fedcxr":
            return self._auroc_of_fedcxr(tables, seed)

        def is_held() -> bool:
            return first_held([auroc for _, auroc in peer_curve(self._peer_log())]) is not None

        job = {"rounds": MOST_ROUNDS, "steps": None, "same_layers": False} | TUNED | recipe
        timing = self._peer(contender, tables, seed, job, is_held)
        log = self._peer_log()
        ready = max(line["start"] for line in log if (line["round"], line["split"]) == (1, "train"))
        return timing | reaching(peer_curve(log), timing["launched"], ready)

    def _auroc_of_fedcxr(self, tables: dict[str, str], seed: int) -> Figures:
        config, seen = self._config(tables, seed, split=HELD_OUT), {}

        def note_models() -> bool:
            if (rounds := self.folder / "run" / "rounds.jsonl").exists():  # once all have joined
                with rounds.open() as log:
                    seen.setdefault(log.read().count("\n"), os.fstat(log.fileno()).st_mtime)
            return False

        timing = self._simulate(config, note_models)
        curve = [
            (
                min(when for models, when in seen.items() if models > line["round"]),
                fmean(scores["auroc"] for scores in line["validation"].values()),
            )
            for line in self._rounds()
        ]
        # Sites decode before they join. That is no part of the peers' start-up, so nor of ours.
        ready = (self.folder / "cache" / "images").stat().st_mtime
        figures = reaching(curve, timing["launched"], ready)
        decoding = min(seen.values()) - ready
        return timing | figures | {"after_decoding": figures["after_start_up"] - decoding}

    def small(self, contender: str, seed: int, pixels: int | None = None) -> Figures:
        tables = split_tables(self.films, self.inputs, USUAL_SPLIT, seed, pixels)
        return self._same_work(contender, tables, seed, self.sizes["rounds"], self.sizes["steps"])

    def large(self, contender: str, seed: int) -> Figures:
        return self.small(contender, seed, self.sizes["pixels"])

    def gpu(self, contender: str, seed: int) -> Figures:
        import torch

        if self.given.size == "full" and not torch.cuda.is_available():
            sys.exit("The gpu row needs a GPU. `--size tiny` checks on a CPU that it runs.")
        split = {"validation": 0.0, "test": 0.0}
        tables = split_tables({"shenzhen": self.films["shenzhen"]}, self.inputs, split, seed)
        steps, batch = (GPU_STEPS, GPU_BATCH) if self.given.size == "full" else (2, 16)
        timing = self._same_work(contender, tables, seed, 4, steps, batch, split)
        if contender == "fedcxr":
            rounds = [sum(line["site_seconds"].values()) for line in self._rounds()[1:]]
        else:
            rounds = [line["end"] - line["start"] for line in self._peer_log()]
        seconds = fmean(rounds[1:])  # The first round warms up.
        return timing | {"images_a_second": steps * batch / seconds}

    def predict(self, contender: str, seed: int) -> Figures:
        count, pixels = self.sizes["dicoms"], self.sizes["pixels"]
        films = dicom_folder(self.films["shenzhen"], self.inputs / "dicom", count, pixels)
        answers, model = self.folder / "answers.csv", self.out / "model"
        if contender == "loop":
            job = self._job({}, seed, {"threads": cores()})
            timing = self._time([sys.executable, PEERS / "predict_loop.py", films, answers], job)
        else:
            if not model.exists():
                few = {"montgomery": self.films["montgomery"]}
                tables = split_tables(few, self.inputs, USUAL_SPLIT, 0)
                self._simulate(self._config(tables, 0, rounds=0, simulation={"workers": 0}))
                (self.folder / "run").rename(model)
            timing = self._time([FEDCXR, "predict", model, films, "--out", answers])
        assert answers.read_text().count(".dcm") == count
        return timing

    def help(self, contender: str, seed: int) -> Figures:
        (self.folder / "bad.yaml").write_text("task: {clases: [a, b]}\nsites: {a: {data: a}}\n")
        figures = {"load": os.getloadavg()[0]}
        for name, arguments, status in (("help", "--help", 0), ("error", "simulate bad.yaml", 1)):
            started = time.perf_counter()
            run = subprocess.run([FEDCXR, *arguments.split()], cwd=self.folder, capture_output=True)
            figures[name] = time.perf_counter() - started
            assert run.returncode == status, run.stderr
        return figures

    def _same_work(
        self,
        contender: str,
        tables: dict[str, str],
        seed: int,
        rounds: int,
        steps: int,
        batch: int = 16,
        split: dict[str, float] = USUAL_SPLIT,
    ) -> Figures:
        work = {"learning_rate": 5e-5, "batch_size": batch, "unfrozen": 0.75}
        if contender != "fedcxr":
            timing = self._peer(contender, tables, seed, work | {"rounds": rounds, "steps": steps})
            assert sum(line["split"] == "train" for line in self._peer_log()) == rounds * len(
                tables
            )
            return timing
        work |= {"local_steps": steps, "batch_norm": "frozen", "augmentation": 0.5}
        work |= {"schedule": "constant", "class_weights": "none"}
        config = self._config(tables, seed, rounds=rounds, split=split, training=work, **NO_EXTRAS)
        config["model"] |= {"pooling": "average", "pooled_stages": 3}
        timing = self._simulate(config)
        assert len(self._rounds()) == rounds + 1
        return timing

    def _config(self, tables: dict[str, str], seed: int, **settings: Any) -> dict[str, Any]:
        return {
            "task": {"classes": CLASSES},
            "sites": {name: {"data": table} for name, table in tables.items()},
            "model": {"encoder": ENCODER, "image_size": self.sizes["size"]},
            "seed": seed,
            **settings,
        }

    def _simulate(self, config: dict[str, Any], *watch: Callable[[], bool]) -> Figures:
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))
        return self._time([FEDCXR, "simulate", "config.yaml", "--out", "run"], {}, *watch)

    def _rounds(self) -> list[Figures]:
        return read_lines(self.folder / "run" / "rounds.jsonl")

    def _job(self, tables: dict[str, str], seed: int, settings: dict[str, Any]) -> dict[str, Any]:
        threads = max(1, cores() // max(1, len(tables)))
        return {
            "sites": tables,
            "classes": CLASSES,
            "encoder": ENCODER,
            "size": self.sizes["size"],
            "seed": seed,
            "log": str(self.folder / "log.jsonl"),
            "threads": threads,
            "loader_workers": min(threads, 8) if threads > 1 else 0,
            "actors": self.given.actors or len(tables),
            "batch_size": 16,
            "same_layers": True,
            "unfrozen": 0.75,
            "frozen_batch_norm": True,
            **settings,
        }

    def _peer(
        self,
        peer: str,
        tables: dict[str, str],
        seed: int,
        settings: dict[str, Any],
        *watch: Callable[[], bool],
    ) -> Figures:
        python = flare_python(self.given) if peer == "flare" else sys.executable
        job = self._job(tables, seed, settings)
        return self._time([python, PEERS / f"with_{peer}.py"], job, *watch)

    def _peer_log(self) -> list[Figures]:
        return read_lines(self.folder / "log.jsonl")

    def _time(
        self, command: list[Any], job: dict[str, Any] | None = None, *watch: Callable[[], bool]
    ) -> Figures:
        with fresh_environment() as environment:
            environment["FEDCXR_CACHE"] = str(self.folder / "cache")
            if job:
                paths = filter(None, (str(PEERS), os.environ.get("PYTHONPATH")))
                environment |= {"PEER_JOB": json.dumps(job), "PYTHONPATH": os.pathsep.join(paths)}
            return time_command(command, self.folder, environment, *watch)


def flare_python(given: argparse.Namespace) -> Path:
    """FLARE's pins conflict with Flower's. Its environment borrows torch and timm from this one."""
    folder = (given.flare or given.out / "flare").resolve()
    python = folder / "bin" / "python"
    if not list(folder.glob("lib/*/site-packages/nvflare")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", FLARE], check=True)
    for packages in folder.glob("lib/*/site-packages"):
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return python


def read_lines(path: Path) -> list[Figures]:
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines]


def peer_curve(log: list[Figures]) -> list[tuple[float, float]]:
    """When each model existed, had nothing been scored before it, and its mean AUROC."""
    sites, curve, scoring = len({line["site"] for line in log}), [], 0.0
    for number in range(1, MOST_ROUNDS + 1):
        lines = [line for line in log if (line["round"], line["split"]) == (number, "validation")]
        if not lines or len(lines) < sites:
            break
        when = min(line["start"] for line in lines) - scoring
        curve.append((when, fmean(line["auroc"] for line in lines)))
        scoring += max(line["end"] - line["start"] for line in lines)
    return curve


def first_held(aurocs: list[float]) -> int | None:
    """The first of HELD_FOR models in a row that reach the target."""
    starts = range(len(aurocs) - HELD_FOR + 1)
    return next((at for at in starts if min(aurocs[at : at + HELD_FOR]) >= TARGET), None)


def reaching(curve: list[tuple[float, float]], launched: float, ready: float) -> Figures:
    aurocs = [round(auroc, 4) for _, auroc in curve]
    first = first_held(aurocs)
    when = math.inf if first is None else curve[first][0]
    return {
        "start_up": ready - launched,
        "after_start_up": when - ready,
        "after_decoding": when - ready,  # A peer decodes as it trains.
        "from_launch": when - launched,
        "aurocs": aurocs,
    }
