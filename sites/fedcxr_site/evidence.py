"""What a site says of the final model, within its policy."""

from collections.abc import Collection

import numpy as np

from fedcxr.aggregates import Bin, Estimate, Evidence, Performance
from fedcxr.bundle import Profile
from fedcxr.config.methods import Dro
from fedcxr.config.policy import Policy
from fedcxr.config.run import Recipe
from fedcxr.methods.calibration import risk
from fedcxr.metrics.classification import log_odds
from fedcxr.metrics.performance import Answers, compare, curve, detection, performance
from fedcxr.metrics.shortcut import border_auroc, border_features
from fedcxr_site.data.dataset import NO_LABEL, SiteData
from fedcxr_site.disclosure import Disclosure
from fedcxr_site.groups import column_values
from fedcxr_site.summaries import in_large_classes

_BORDER_FILMS, _FILMS_AT_ONCE = 2000, 32


def gather_evidence(
    answers: Answers,
    alone: Answers | None,
    data: SiteData,
    recipe: Recipe,
    profile: Profile,
    policy: Policy,
) -> Evidence:
    """`answers`, and those of the model trained `alone`, are for the labelled test films."""
    rows = np.flatnonzero((data.splits == "test") & (data.labels != NO_LABEL))
    bands = (recipe.dro or Dro()).age_bands
    columns = {key: column_values(data, key, bands)[rows] for key in recipe.evaluation.groups}
    allowed = Disclosure(answers.labels, answers.patients, policy)
    groups = {}
    for column, members in allowed.groups(columns).items():
        shown = allowed.classes_by_group(members)
        groups[column] = {
            name: _performance(answers[films], shown[name], profile)
            for name, films in members.items()
        }
    positive = recipe.evaluation.positive_class(recipe.task.classes)
    curves = {
        label: released_curve(answers, label, policy)
        for label in allowed.classes
        if positive in (None, label) and (answers.labels != label).any()
    }
    return Evidence(
        **answers.count(),
        overall=_performance(answers, allowed.classes, profile),
        groups=groups,
        curves=curves,
        baseline=compare(answers, alone, allowed.classes) if alone else None,
        border_auroc=check_border(data, policy),
    )


def released_curve(answers: Answers, label: int, policy: Policy) -> list[Bin]:
    """ECE has other bins, so exact means would give away the films between two edges."""
    bins = curve(answers, label, policy.min_patients)
    return [part.replace(probability=round(part.probability, 2)) for part in bins]


def _performance(answers: Answers, classes: Collection[int], profile: Profile) -> Performance:
    healthy, screening = profile.healthy, None
    if healthy is not None and profile.threshold is not None and classes:
        is_case, logs = answers.labels != healthy, answers.log_probabilities
        if is_case.all() or (healthy in classes and is_case.any()):
            flagged = risk(logs, healthy) >= profile.threshold
            screening = detection(is_case, flagged, -log_odds(logs, healthy), answers.patients)
    return performance(answers, classes, screening)


def check_border(data: SiteData, policy: Policy) -> Estimate | None:
    """Of the training films, since those are what could teach a shortcut."""
    rows = np.flatnonzero((data.splits == "train") & (data.labels != NO_LABEL))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_BORDER_FILMS])
    rows = rows[in_large_classes(data.labels[rows], data.patients[rows], policy)]
    if not len(rows):
        return None
    parts = np.array_split(rows, -(-len(rows) // _FILMS_AT_ONCE))
    features = np.concatenate([border_features(data.images[part]) for part in parts])
    return border_auroc(features, data.labels[rows], data.patients[rows])
