"""The sites' evidence as summary.json holds it, and what follows from all of it together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedcxr.aggregates import Bin, Detection, Estimate, Evidence, Performance
from fedcxr.config.evaluation import TUBERCULOSIS_NAMES
from fedcxr.config.methods import MISSING
from fedcxr.metrics.intervals import independent_mean
from fedcxr.metrics.shortcut import is_likely_shortcut
from fedcxr.records import Record

# WHO's 2014 target product profile for a triage test.
TRIAGE_MINIMUM = {"sensitivity": 0.9, "specificity": 0.7}

_HEADLINES = ("auroc", "accuracy", "macro_f1")

_Labelled = tuple[dict[str, str | None], Performance]


def plain(record: Record | None) -> dict[str, Any] | None:
    return record.model_dump() if record else None


def concerns_triage(classes: Sequence[str]) -> bool:
    """With further diseases, a flag is for any of them and says nothing of tuberculosis alone."""
    return len(classes) == 2 and any(name.casefold() in TUBERCULOSIS_NAMES for name in classes)


def site_findings(evidence: Evidence | None, classes: Sequence[str]) -> dict[str, Any]:
    if evidence is None:
        keys = ("performance", "groups", "worst_group", "curves", "baseline", "triage", "shortcut")
        return dict.fromkeys(keys)
    border, screening = evidence.border_auroc, evidence.overall.screening
    return {
        "performance": _named(evidence.overall, classes),
        "groups": {
            column: {value: _named(figures, classes) for value, figures in groups.items()}
            for column, groups in evidence.groups.items()
        },
        "worst_group": _worst(_groups(evidence)),
        "curves": {classes[label]: _curve(bins) for label, bins in evidence.curves.items()},
        "baseline": plain(evidence.baseline),
        "triage": _triage(screening) if screening and concerns_triage(classes) else None,
        "shortcut": border
        and {"border_auroc": plain(border), "likely": is_likely_shortcut(border)},
    }


def overall_findings(sites: Mapping[str, Evidence]) -> dict[str, Any]:
    means = {
        name: _mean(getattr(site.overall, name) for site in sites.values()) for name in _HEADLINES
    }
    by_sex = defaultdict(list)
    for site in sites.values():
        for sex, figures in site.groups.get("sex", {}).items():
            if sex != MISSING and figures.macro_f1:
                by_sex[sex].append(figures.macro_f1)
    means["macro_f1_over_sexes"] = _mean(map(_mean, by_sex.values())) if len(by_sex) > 1 else None
    means["auroc_gain"] = _mean(
        site.baseline.auroc_gain for site in sites.values() if site.baseline
    )
    whole: dict[str, str | None] = {"group": None}
    everyone: list[_Labelled] = [
        ({"site": name} | label, figures)
        for name, site in sites.items()
        for label, figures in [(whole, site.overall), *_groups(site)]
    ]
    return {name: plain(mean) for name, mean in means.items()} | {"worst_group": _worst(everyone)}


def _named(figures: Performance, classes: Sequence[str]) -> dict[str, Any]:
    by_name = {classes[label]: plain(found) for label, found in figures.classes.items()}
    return figures.model_dump() | {"classes": by_name}


def _groups(evidence: Evidence) -> list[_Labelled]:
    return [
        ({"group": f"{column}={value}"}, figures)
        for column, groups in evidence.groups.items()
        for value, figures in groups.items()
    ]


def _worst(groups: Sequence[_Labelled]) -> dict[str, Any]:
    worst = {}
    for name in _HEADLINES:
        scored = (
            label | figure.model_dump()
            for label, figures in groups
            if (figure := getattr(figures, name))
        )
        worst[name] = min(scored, key=lambda entry: entry["value"], default=None)
    return worst


def _curve(bins: Sequence[Bin]) -> list[dict[str, Any]]:
    cases, others = [part.cases for part in bins], [part.films - part.cases for part in bins]
    return [
        part.model_dump()
        | {
            "sensitivity": sum(cases[number:]) / sum(cases),
            "specificity": sum(others[:number]) / sum(others),
        }
        for number, part in enumerate(bins)
    ]


def _triage(screening: Detection) -> dict[str, Any]:
    figures = {name: getattr(screening, name) for name in (*TRIAGE_MINIMUM, "specificity_at_90")}
    judged = [(figures[name], minimum) for name, minimum in TRIAGE_MINIMUM.items()]
    verdict = "unclear"
    if any(figure and figure.high < minimum for figure, minimum in judged):
        verdict = "missed"
    elif all(figure and figure.low >= minimum for figure, minimum in judged):
        verdict = "met"
    return {name: plain(figure) for name, figure in figures.items()} | {"verdict": verdict}


def _mean(figures: Iterable[Estimate | None]) -> Estimate | None:
    present = [figure for figure in figures if figure]
    return independent_mean(present) if present else None
