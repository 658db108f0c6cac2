"""A comparison's tidy tables."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import pandas as pd

from fedcxr.config.study import ComparePlan
from fedcxr.experiments.studies.figures import METRICS, Examiner, Predictions, describe
from fedcxr.experiments.studies.workbench import Observer
from fedcxr.metrics.resampling import Figure

MEAN = "mean"
"""The `scope` of a row that averages the labelled sites. Other rows have the scope `site`."""

_Figures = dict[tuple[str, str, str], Figure]  # by method, site ("" for the mean) and metric
_FIGURE_COLUMNS = ["estimate", "low", "high", "run_low", "run_high", "least", "most"]


def analyse(
    plan: ComparePlan,
    predictions: Mapping[tuple[str, str], Predictions],
    across: Mapping[tuple[str, str], Predictions],
    examiners: Mapping[str, Examiner],
    observe: Observer,
) -> dict[str, pd.DataFrame]:
    """`predictions` are by (method, site), and `across` by (training site, test site)."""
    figures: _Figures = {}
    for done, ((method, site), predicted) in enumerate(predictions.items(), 1):
        for metric, figure in examiners[site].figures(predicted).items():
            figures[method, site, metric] = figure
        observe("statistics", done, len(predictions))
    runs = [
        {"method": method, "site": site, "seed": seed, "metric": metric, "value": value}
        for (method, site, metric), figure in figures.items()
        for seed, value in enumerate(figure.seeds, plan.shared.seed)
    ]
    figures = _means(plan, figures) | figures
    summary = [
        {"method": method, "is_baseline": method in plan.baselines, **_place(site)}
        | {"metric": metric, **describe(figure)}
        for (method, site, metric), figure in figures.items()
    ]
    matrix = [
        {"trained_at": source, "tested_at": site, "metric": metric, **describe(figure)}
        for (source, site), predicted in across.items()
        for metric, figure in examiners[site].figures(predicted, calibration=False).items()
    ]
    paired = ["method", "versus", "scope", "site", "metric", *_FIGURE_COLUMNS]
    return {
        "runs": pd.DataFrame(runs),
        "differences": pd.DataFrame(_differences(plan, figures), columns=paired),
        "matrix": pd.DataFrame(
            matrix, columns=["trained_at", "tested_at", "metric", *_FIGURE_COLUMNS]
        ),
        "summary": pd.DataFrame(summary),
    }


def _place(site: str) -> dict[str, str]:
    return {"scope": "site" if site else MEAN, "site": site}


def _means(plan: ComparePlan, figures: _Figures) -> _Figures:
    """Over the same sites for every method: the labelled ones where any has that score."""
    means = {}
    for metric in METRICS:
        known = {
            site
            for (_, site, scored), figure in figures.items()
            if scored == metric and math.isfinite(figure.estimate)
        }
        sites = [site for site in plan.shared.labelled_sites if site in known]
        for method in (*plan.variants, *plan.baselines):
            if sites and all((method, site, metric) in figures for site in sites):
                parts = [figures[method, site, metric] for site in sites]
                means[method, "", metric] = Figure.mean(parts)
    return means


def _differences(plan: ComparePlan, figures: _Figures) -> Iterator[dict[str, Any]]:
    """Every method less the reference, and every variant less every baseline."""
    methods = [*plan.variants, *plan.baselines]
    pairs = [*product(methods, [plan.reference]), *product(plan.variants, plan.baselines)]
    for method, versus in dict.fromkeys(pairs):
        for site, metric in product(["", *plan.shared.sites], METRICS):
            first, second = (figures.get((name, site, metric)) for name in (method, versus))
            if first and second and method != versus:
                about = {"method": method, "versus": versus, **_place(site), "metric": metric}
                yield about | describe(first - second)
