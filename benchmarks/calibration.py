"""Calibration and the operating point, on cross-fitted predictions for all of a site's films."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    TUBERCULOSIS,
    Job,
    options,
    predictions,
    print_table,
    read_cohort,
    run_jobs,
    splits_of,
    spread,
    table_of,
)
from sklearn.model_selection import StratifiedGroupKFold

from fedcxr.bundle import Profile, profile_path
from fedcxr.methods.prevalence import log_softmax, prevalence_offset
from fedcxr.metrics.calibration import ece

CLASSES = ["normal", "tuberculosis"]
NO_BASELINE = {"evaluation.local_baseline": False}


def fold_tables(cohort: Path, folds: int, seed: int, out: Path) -> Iterator[Path]:
    """Tables in which each patient is a test patient once."""
    films = read_cohort(cohort)
    patients = films.patient_id.fillna(films.image)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    for fold, (_, test) in enumerate(splitter.split(films, films.label, patients)):
        table = out / f"{cohort.parent.name}-{seed}-{fold}-of-{folds}.csv"
        split = np.where(films.index.isin(test), "test", "train")
        films.assign(split=split).to_csv(table, index=False)
        yield table.resolve()


def held_out(run: Path, config: dict) -> dict:
    """Each scored site's test predictions, also as they would be at a temperature of 1."""
    unlabelled = [name for name, site in config["sites"].items() if "prevalence" in site]
    records = []
    for site in unlabelled or config["sites"]:
        answers = predictions(run, site, pd.read_csv(config["sites"][site]["data"]))
        splits = answers.image.map(splits_of(config, site))
        profile = Profile.load(profile_path(run, site))
        logits = profile.temperature * np.log(answers[[f"p_{name}" for name in CLASSES]].values)
        offset = prevalence_offset(logits[splits == "train"], profile.prevalence)
        scored = pd.DataFrame(
            {
                "site": site,
                "patient": answers.patient_id.fillna(answers.image),
                "case": answers.label == CLASSES[1],
                "flagged": answers.flagged,
                "calibrated": answers.p_tuberculosis,
                "untempered": np.exp(log_softmax(logits + offset))[:, 1],
            }
        )
        records += scored[splits == "test"].to_dict("records")
    return {"films": records}


def jobs(cohorts: Path, target: str | None, folds: int, seed: int, out: Path) -> Iterator[Job]:
    """All sites are cross-fitted, or else one `target` without labels, beside two with."""
    whole = {name: table_of(cohorts, name) for name in TUBERCULOSIS}
    rotated = [target] if target else TUBERCULOSIS
    tables = {name: list(fold_tables(whole[name], folds, seed, out)) for name in rotated}
    for fold in range(folds):
        sites = {name: {"data": table} for name, table in whole.items()}
        sites |= {name: {"data": tables[name][fold]} for name in rotated}
        if target:
            share = float((pd.read_csv(whole[target]).label == CLASSES[1]).mean())
            sites[target] |= {"labels": "none", "prevalence": {CLASSES[1]: round(share, 2)}}
        config = {"task": {"classes": CLASSES}, "sites": sites, "seed": seed}
        tags = {"target": target or "labelled", "folds": folds, "seed": seed, "fold": fold}
        yield Job(tags, config, held_out, NO_BASELINE)


def figures(films: pd.DataFrame) -> dict[str, float]:
    case, patients = films.case.to_numpy(), films.patient.to_numpy(str)

    def errors(chances: pd.Series, outcomes: np.ndarray) -> list[float]:
        both = ece(np.stack([1 - chances, chances], 1), outcomes.astype(int), patients)
        return [figure.value for figure in both]

    draws = np.random.default_rng(0).random((50, len(films))) < films.calibrated.to_numpy()
    raw, debiased = errors(films.calibrated, case)
    return {
        "debiased ECE": debiased,
        "raw ECE": raw,
        "debiased, no temperature": errors(films.untempered, case)[1],
        "debiased, if perfect": np.mean([errors(films.calibrated, drawn)[1] for drawn in draws]),
        "accuracy": ((films.calibrated > 0.5) == case).mean(),
        "accuracy, no temperature": ((films.untempered > 0.5) == case).mean(),
        "sensitivity": films.flagged[case].mean(),
        "specificity": 1 - films.flagged[~case].mean(),
    }


def main() -> None:
    parser = options(__doc__, seeds=3)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--unlabelled", action="store_true", help="each site in turn has no labels")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    planned = [
        job
        for seed in range(given.seeds)
        for target in (TUBERCULOSIS if given.unlabelled else [None])
        for job in jobs(given.cohorts, target, given.folds, seed, given.out)
    ]
    runs = run_jobs(planned, given.out, given.jobs)
    films = pd.concat(pd.DataFrame(run.films).assign(seed=run.seed) for run in runs.itertuples())
    rows = []
    for site, own in films.groupby("site", sort=False):
        by_seed = pd.DataFrame(figures(some) for _, some in own.groupby("seed"))
        rows.append([site, len(own) // given.seeds, *(spread(by_seed[name]) for name in by_seed)])
    print_table(["site", "films", *by_seed], rows)


if __name__ == "__main__":
    main()
