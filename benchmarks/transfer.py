"""Hospitals without labels: the tables of docs/results.md."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import permutations
from pathlib import Path

import pandas as pd
from harness import (
    TUBERCULOSIS,
    Job,
    options,
    over_seeds,
    predictions,
    print_table,
    read_cohort,
    run_jobs,
    splits_of,
    table_of,
)
from sklearn.metrics import roc_auc_score

PLAIN = {"opacities": None, "self_training": None, "evaluation.calibration": False}
DEFAULT_SCHEDULE = {"rounds": 10, "training.local_steps": 12}
RECIPES = {
    "no adaptation": PLAIN | {"site_standardisation": False},
    "standardisation alone": PLAIN,
    "+ MMD": PLAIN | {"alignment.method": "mmd"},
    "+ adversarial": PLAIN | {"alignment.method": "adversarial"},
    "+ segmentation": PLAIN | {"model.segmentation": True} | DEFAULT_SCHEDULE,
    "defaults": {},
}
THINNED_PREVALENCE = 0.05


def federation(sources: list[Path], target: Path, seed: int, disease: str = "tuberculosis") -> dict:
    sites = {table.parent.name: {"data": table} for table in sources}
    sites["target"] = {"data": target, "labels": "evaluate-only", "prevalence": "like-others"}
    unneeded = {"evaluation": {"local_baseline": False}}  # It changes no prediction.
    return {"task": {"classes": ["normal", disease]}, "sites": sites, "seed": seed} | unneeded


def figures(run: Path, films: pd.DataFrame) -> dict[str, float]:
    answers = predictions(run, "target", films)
    return {
        "accuracy": float((answers.prediction == answers.label).mean()),
        "auroc": float(roc_auc_score(answers.label == "normal", answers.p_normal)),
    }


def held_out(run: Path, config: dict) -> dict[str, float]:
    """On the target's validation and test films, none of which the run has looked at."""
    table = config["sites"]["target"]["data"]
    splits = pd.read_csv(table).image.map(splits_of(config, "target"))
    return figures(run, read_cohort(table)[splits != "train"])


def pair_jobs(
    cohorts: Path, seeds: range, recipes: list[str], pairs: list, disease: str
) -> Iterator[Job]:
    for recipe in recipes:
        for source, target in pairs:
            if recipe == "+ segmentation" and source == "delhi":
                continue  # It has no masks, and the target's are not used.
            for seed in seeds:
                config = federation(
                    [table_of(cohorts, source)], table_of(cohorts, target), seed, disease
                )
                tags = {"recipe": recipe, "source": source, "target": target, "seed": seed}
                yield Job(tags, config, held_out, RECIPES[recipe])


def pairs_table(results: pd.DataFrame, pairs: list) -> None:
    rows = []
    for recipe, runs in results.groupby("recipe", sort=False):
        by_pair = runs.groupby(["source", "target"]).accuracy.mean()
        cells = [f"{by_pair[pair]:.2f}" if pair in by_pair else "" for pair in pairs]
        means = [over_seeds(runs, figure) for figure in ("accuracy", "auroc")]
        rows.append([recipe, *cells, *means, f"{runs.core_seconds.max():.0f}"])
    names = [f"{source} → {target}" for source, target in pairs]
    print_table(["recipe", *names, "mean accuracy", "mean AUROC", "most core s"], rows)


def tuberculosis_pairs(recipes, cohorts, seeds, run) -> None:
    pairs = list(permutations(TUBERCULOSIS, 2))
    pairs_table(run(pair_jobs(cohorts, seeds, recipes, pairs, "tuberculosis")), pairs)


def pneumonia_pairs(cohorts, seeds, run) -> None:
    pairs = list(permutations(("guangzhou", "bethesda")))
    jobs = pair_jobs(cohorts, seeds, ["no adaptation", "defaults"], pairs, "pneumonia")
    pairs_table(results := run(jobs), pairs)
    groups = results.groupby(["source", "target", "recipe"], sort=False)
    rows = ([*key, over_seeds(runs, "accuracy"), over_seeds(runs, "auroc")] for key, runs in groups)
    print_table(["source", "target", "recipe", "accuracy", "AUROC"], rows)


def two_sources(cohorts, seeds, run) -> None:
    jobs = []
    for target in TUBERCULOSIS:
        sources = [table_of(cohorts, name) for name in TUBERCULOSIS if name != target]
        for seed in seeds:
            config = federation(sources, table_of(cohorts, target), seed)
            jobs.append(
                Job({"recipe": "two sources", "target": target, "seed": seed}, config, held_out)
            )
    results = run(jobs)
    groups = [*results.groupby("target", sort=False), ("mean", results)]
    rows = (
        [name, over_seeds(runs, "auroc"), over_seeds(runs, "accuracy")] for name, runs in groups
    )
    print_table(["unlabelled site", "AUROC", "accuracy"], rows)


def score_thinned(scored: pd.DataFrame, kept: pd.DataFrame, run: Path, _: dict) -> dict[str, float]:
    unseen = predictions(run, "target", kept[kept.split == "test"])
    return figures(run, scored) | {
        "predicted": float(unseen.p_tuberculosis.mean()),
        "true": float((unseen.label == "tuberculosis").mean()),
    }


def thinned(cohorts, seeds, run, *, folder: Path) -> None:
    """Both runs are scored on the test films and on every film that thinning removed."""
    films = read_cohort(table_of(cohorts, "shenzhen"))
    sources = [table_of(cohorts, name) for name in ("montgomery", "delhi")]
    jobs = []
    for seed in seeds:
        whole = films.assign(split="train")
        whole.loc[films.groupby("label").sample(frac=0.3, random_state=seed).index, "split"] = (
            "test"
        )
        normal, cases = whole[whole.label == "normal"], whole[whole.label != "normal"]
        share = THINNED_PREVALENCE / (1 - THINNED_PREVALENCE) * len(normal) / len(cases)
        kept = pd.concat([normal, cases.groupby("split").sample(frac=share, random_state=seed)])
        scored = whole[(whole.split == "test") | ~whole.index.isin(kept.index)]
        for name, table in {"unthinned": whole, "thinned": kept}.items():
            table.to_csv(path := folder / f"shenzhen-{name}-{seed}.csv", index=False)
            stated = {"tuberculosis": round(float((table.label != "normal").mean()), 2)}
            config, score = federation(sources, path, seed), partial(score_thinned, scored, table)
            jobs.append(
                Job(
                    {"site": name, "seed": seed}, config, score, {"sites.target.prevalence": stated}
                )
            )
    rows = (
        [name, *(over_seeds(runs, figure) for figure in ("true", "predicted", "auroc"))]
        for name, runs in run(jobs).groupby("site", sort=False)
    )
    print_table(["shenzhen", "true prevalence", "mean predicted", "AUROC"], rows)


def dice(run: Path, _: dict) -> dict[str, float]:
    sites = json.loads((run / "summary.json").read_text())["sites"]
    return {name: site["dice"]["mean"] for name, site in sites.items()}


def lungs(cohorts, seeds, run) -> None:
    source, target = (table_of(cohorts, name) for name in ("shenzhen", "montgomery"))
    settings = PLAIN | {"model.segmentation": True}
    results = run(
        Job({"recipe": "lungs", "seed": seed}, federation([source], target, seed), dice, settings)
        for seed in seeds
    )
    row = [over_seeds(results, "shenzhen"), over_seeds(results, "target")]
    print_table(["Dice at shenzhen, which gave masks", "at montgomery, which gave none"], [row])


def main() -> None:
    parser = options(__doc__, seeds=3)
    parser.add_argument("--tables", nargs="+", help="only these")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    tables = {
        "pairs": partial(tuberculosis_pairs, ["defaults"]),
        "two-sources": two_sources,
        "thinned": partial(thinned, folder=given.out.resolve()),
        "lungs": lungs,
        "pneumonia": pneumonia_pairs,
        "ablation": partial(tuberculosis_pairs, list(RECIPES)),
    }
    run = partial(run_jobs, out=given.out, processes=given.jobs)
    for name in given.tables or tables:
        print(f"{name}\n")
        tables[name](given.cohorts, range(given.seeds), run)


if __name__ == "__main__":
    main()
