"""Group DRO against weighted cross-entropy and focal loss, with one sex × class group thinned.

Shenzhen's women with tuberculosis are cut to 5 training patients; the removed ones are tested.
"""

from functools import partial
from pathlib import Path

import pandas as pd
from harness import (
    Job,
    options,
    over_seeds,
    predictions,
    print_table,
    read_cohort,
    run_jobs,
    table_of,
)
from sklearn.metrics import f1_score

CLASSES = ["normal", "tuberculosis"]
RARE_PATIENTS = 5
# What `dro` brings by default, given to every method so that only the objective differs.
SCHEDULE = {
    "selection.method": "average",
    "rounds": 10,
    "training.local_steps": 12,
    "training.learning_rate": 7e-5,
    "training.schedule": "constant",
    "training.augmentation": 1,
}
METHODS = {
    "weighted cross-entropy": {},
    "focal loss": {"training.loss": "focal"},
    **{
        f"DRO α = {alpha}": {"dro": {"groups": ["sex", "class"], "alpha": alpha}}
        for alpha in (0, 0.1, 0.3, 0.5, 1)
    },
}


def thin(films: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each of Shenzhen's films is of another patient."""
    films = films.assign(split="train")
    held = films.groupby(["sex", "label"]).sample(frac=0.3, random_state=seed)
    films.loc[held.index, "split"] = "test"
    rare = films[(films.sex == "F") & (films.label == "tuberculosis") & (films.split == "train")]
    films.loc[rare.sample(len(rare) - RARE_PATIENTS, random_state=seed).index, "split"] = "test"
    return films


def group_f1(test: pd.DataFrame, run: Path, _: dict) -> dict[str, float]:
    """Each class's F1 within each sex."""
    scores = {}
    for sex, films in predictions(run, "shenzhen", test).groupby("sex"):
        each = f1_score(films.label, films.prediction, labels=CLASSES, average=None)
        scores |= {f"{sex} {name}": float(f1) for name, f1 in zip(CLASSES, each, strict=True)}
    values = list(scores.values())
    return scores | {"worst": min(values), "mean": sum(values) / len(values)}


def main() -> None:
    given = options(__doc__, seeds=5).parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    jobs = []
    for seed in range(given.seeds):
        films = thin(read_cohort(table_of(given.cohorts, "shenzhen")), seed)
        films.to_csv(table := given.out.resolve() / f"shenzhen-{seed}.csv", index=False)
        config = {
            "task": {"classes": CLASSES},
            "sites": {"shenzhen": {"data": table}},
            "seed": seed,
        }
        score = partial(group_f1, films[films.split == "test"])
        for name, method in METHODS.items():
            jobs.append(Job({"method": name, "seed": seed}, config, score, SCHEDULE | method))
    rows = (
        [name, *(over_seeds(runs, figure) for figure in ("worst", "F tuberculosis", "mean"))]
        for name, runs in run_jobs(jobs, given.out, given.jobs).groupby("method", sort=False)
    )
    print_table(["method", "worst-group F1", "F1 of the thinned group", "mean F1"], rows)


if __name__ == "__main__":
    main()
