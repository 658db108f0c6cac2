"""The transfer study's tidy tables."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedcxr.config.study import TransferPlan
from fedcxr.experiments.studies.figures import METRICS, Examiner, Figures, Predictions, describe
from fedcxr.experiments.studies.workbench import Observer
from fedcxr.metrics.calibration import bin_count, equal_bins, forecasts
from fedcxr.metrics.comparison import delong, delong_test, holm, mcnemar, sign_flip_test
from fedcxr.metrics.resampling import Figure

Row = dict[str, Any]
_TEST_COLUMNS = "size source target first second test difference p".split()  # noqa: SIM905


class Condition(NamedTuple):
    architecture: str
    size: int
    source: str
    target: str


def analyse(
    plan: TransferPlan,
    predictions: Mapping[Condition, Predictions],
    examiners: Mapping[str, Examiner],
    sizes: Mapping[str, Mapping[int, int]],
    observe: Observer,
) -> dict[str, pd.DataFrame]:
    figures: dict[Condition, Figures] = {}
    runs, summary, reliability = [], [], []
    for condition, predicted in predictions.items():
        examiner = examiners[condition.target]
        figures[condition] = examiner.figures(predicted)
        about = condition._asdict() | {"domain": _domain(plan, condition)}
        counts = {
            "training_films": sizes[condition.source][condition.size],
            "test_films": len(examiner.rows[0]),
        }
        for metric, figure in figures[condition].items():
            summary.append(about | counts | {"metric": metric} | describe(figure))
            runs += [
                about | {"seed": seed, "fold": fold, "metric": metric, "value": value}
                for (seed, fold), value in np.ndenumerate(figure.runs)
            ]
        reliability += [about | point for point in _reliability(predicted, examiner)]
        observe("statistics", len(figures), len(predictions))

    conditions = pd.DataFrame(summary)
    is_extra = conditions["domain"] == "extra"
    tests = pd.DataFrame(_tests(plan, predictions, examiners), columns=_TEST_COLUMNS)
    tests["p_holm"] = np.nan
    for _, family in tests.groupby("test"):
        tests.loc[family.index, "p_holm"] = holm(family["p"].to_numpy())
    return {
        "runs": pd.DataFrame(runs),
        "asymmetry": pd.DataFrame(_asymmetries(plan, figures, sizes)),
        "tests": tests,
        "reliability": pd.DataFrame(reliability),
        "extra": conditions[is_extra].reset_index(drop=True),
        "summary": conditions[~is_extra].reset_index(drop=True),
    }


def _domain(plan: TransferPlan, condition: Condition) -> str:
    if condition.target not in plan.cohorts:
        return "extra"
    return "in" if condition.source == condition.target else "out"


def contrasts(aa: Figure, ab: Figure, bb: Figure, ba: Figure) -> dict[str, Figure]:
    """`ab` is trained on A and tested on B. Above 0, A's model is the one that travels worse.

    If scores depended on the test cohort alone, the double difference would be twice the
    difference in difficulty, and the same-target contrast 0.
    """
    return {
        "gap_a": aa - ab,
        "gap_b": bb - ba,
        "double_difference": (aa - ab) - (bb - ba),
        "same_target": (bb - ab) - (aa - ba),
    }


def _asymmetries(
    plan: TransferPlan,
    figures: Mapping[Condition, Figures],
    sizes: Mapping[str, Mapping[int, int]],
) -> Iterator[Row]:
    pairs = combinations(plan.cohorts, 2)
    for (a, b), name, size, metric in product(pairs, plan.architectures, plan.study.sizes, METRICS):
        four = (Condition(name, size, *way) for way in ((a, a), (a, b), (b, b), (b, a)))
        for contrast, figure in contrasts(*(figures[one][metric] for one in four)).items():
            published = figure.independent_runs_bootstrap(np.random.default_rng(0))
            yield {
                "architecture": name,
                "size": size,
                "a": a,
                "b": b,
                "size_matched": sizes[a][size] == sizes[b][size],
                "contrast": contrast,
                "metric": metric,
                **describe(figure),
                "published_low": published.low,
                "published_high": published.high,
                "positive_seeds": int((figure.seeds > 0).sum()),
                "p_permutation": sign_flip_test(figure.seeds),
            }


def _tests(
    plan: TransferPlan,
    predictions: Mapping[Condition, Predictions],
    examiners: Mapping[str, Examiner],
) -> Iterator[tuple[Any, ...]]:
    """Architectures against each other. A film counts once, with the mean of its seed's folds."""
    pairs = combinations(plan.architectures, 2)
    for pair, size, source, target in product(pairs, plan.study.sizes, plan.cohorts, plan.cohorts):
        where, examiner = (size, source, target), examiners[target]
        first, second = (
            [np.mean(folds, axis=0) for folds in predictions[Condition(name, *where)]]
            for name in pair
        )
        parts = list(map(delong, first, second, examiner.labels, examiner.patients))
        yield *where, *pair, "delong", *delong_test(parts)
        labels, patients = np.concatenate(examiner.labels), np.concatenate(examiner.patients)
        right = [np.concatenate(seeds).argmax(1) == labels for seeds in (first, second)]
        gain = right[0].mean() - right[1].mean()
        yield *where, *pair, "mcnemar", gain, mcnemar(right[0], right[1], patients)


def _reliability(predicted: Predictions, examiner: Examiner) -> Iterator[Row]:
    """Every run's predictions together, in as many bins as their patients can fill."""
    labels = [examiner.labels[seed] for seed, folds in enumerate(predicted) for _ in folds]
    together = np.concatenate([fold for folds in predicted for fold in folds])
    chances, outcomes = forecasts(together, np.concatenate(labels))
    bins = equal_bins(chances, bin_count(len(np.unique(np.concatenate(examiner.patients)))))
    for number in np.unique(bins).tolist():
        inside = bins == number
        yield {
            "bin": number,
            "share": inside.mean(),
            "predicted": chances[inside].mean(),
            "observed": outcomes[inside].mean(),
        }
