"""What the benchmarks share: options, runs on every core, and tables."""

import argparse
import json
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import pandas as pd

import fedcxr
from fedcxr.config.loading import load_config
from fedcxr.machine import cores
from fedcxr_site.data.loading import load_site_data

TUBERCULOSIS = ("shenzhen", "montgomery", "delhi")


def options(description: str, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cohorts", type=Path, help="a folder with COHORT/manifest.csv in it")
    parser.add_argument("--out", type=Path, required=True, help="finished runs here are reused")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--jobs", type=int, default=cores(), help="runs at a time")
    return parser


def table_of(cohorts: Path, name: str) -> Path:
    return (cohorts / name / "manifest.csv").resolve()


def read_cohort(table: Path) -> pd.DataFrame:
    """With absolute paths, so that rows can be written to a table elsewhere."""
    films = pd.read_csv(table, dtype=str)
    for column in {"image", "mask"} & set(films):
        films[column] = films[column].map(lambda name: str(table.parent / name), "ignore")
    return films


def splits_of(config: Mapping[str, Any], site: str) -> dict[str, str]:
    """The split that a run puts each of a site's films in."""
    run = load_config(config)
    data = load_site_data(
        run.sites[site],
        classes=run.task.classes,
        labels=run.sites[site].labels,
        size=run.model.image_size,
        split=run.split,
        seed=run.seed,
        threads=1,
        masks=False,
    )
    return dict(zip(data.names, data.splits.tolist(), strict=True))


def predictions(run: Path, site: str, films: pd.DataFrame) -> pd.DataFrame:
    """`films`, with the run's predictions beside them."""
    films[["image"]].to_csv(run / "scored.csv", index=False)
    return films.merge(fedcxr.predict(run, run / "scored.csv", site=site), on="image")


@dataclass(frozen=True)
class Job:
    """One run, and the figures that `score(run folder, config)` takes from it."""

    tags: dict[str, Any]
    config: dict[str, Any]
    score: Callable[[Path, dict[str, Any]], dict[str, float]]
    overrides: dict[str, Any] = field(default_factory=dict)


def run_jobs(jobs: Iterable[Job], out: Path, processes: int) -> pd.DataFrame:
    """A row for each job. Runs take one core each, which gives the same result as on Ray."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(_run_job, job, out.resolve()) for job in jobs]
        return pd.DataFrame([future.result() for future in futures])


def _run_job(job: Job, out: Path) -> dict[str, Any]:
    name = "-".join(map(str, job.tags.values())).replace(" ", "_")
    run, result = out / name, out / f"{name}.json"
    if not result.exists():
        shutil.rmtree(run, ignore_errors=True)
        started = time.process_time()
        alone = {"simulation.workers": 0, "simulation.threads": 1}
        fedcxr.simulate(job.config, out=run, overrides=job.overrides | alone)
        cost = {"core_seconds": time.process_time() - started}
        result.write_text(json.dumps(job.tags | job.score(run, job.config) | cost))
        for bulky in ("checkpoint", "sites"):
            shutil.rmtree(run / bulky)
    return json.loads(result.read_text())


def spread(values: Iterable[float]) -> str:
    """The mean ± the standard deviation."""
    values = list(values)
    return f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if len(values) > 1 else "")


def over_seeds(rows: pd.DataFrame, figure: str) -> str:
    return spread(rows.groupby("seed")[figure].mean())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()
