"""How sure a site's probabilities should be, and from what probability it flags a film.

Logits are multiplied by a slope, the inverse of a temperature. A site has few validation films,
so its slope is drawn towards the federation's, and the federation's towards 1.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from fedcxr.aggregates import Scores, TemperatureLosses
from fedcxr.records import Array, Record

Tempering = Callable[[float], Array]
"""From a slope to some films' log probabilities, (films, classes)."""

_KNOTS = np.log(TemperatureLosses.SLOPES)
_LOG_SLOPES = np.linspace(_KNOTS[0], _KNOTS[-1], 401)
# The standard deviations, in log slope, of a federation about 0 and of a site about its federation.
_FEDERATION_SPREAD, _SITE_SPREAD = 0.4, 0.25
_USUAL_AUROC, _USUAL_AUROC_PATIENTS = 0.9, 50
_EXPECTED_CASES = 20  # how many validation cases the calibrated probabilities count for


class Calibration(Record):
    """What the federation's validation films say, and what every site's threshold is for."""

    slope: float = Field(gt=0)
    auroc: float
    healthy: int | None
    sensitivity: float


def temperature_losses(tempered: Tempering, labels: Array, patients: Array) -> TemperatureLosses:
    films = np.arange(len(labels))
    totals = [-float(tempered(slope)[films, labels].sum()) for slope in TemperatureLosses.SLOPES]
    return TemperatureLosses(films=len(films), patients=len(np.unique(patients)), totals=totals)


def pool_calibration(
    losses: Sequence[TemperatureLosses],
    scores: Sequence[Scores],
    healthy: int | None,
    sensitivity: float,
) -> Calibration:
    aurocs = [(_USUAL_AUROC, _USUAL_AUROC_PATIENTS)]
    aurocs += [(site.auroc, site.patients) for site in scores if site.auroc is not None]
    values, patients = np.array(aurocs).T
    return Calibration(
        slope=_likeliest_slope(losses, 1, _FEDERATION_SPREAD),
        auroc=float(np.average(values, weights=patients)),
        healthy=healthy,
        sensitivity=sensitivity,
    )


def labelled_slope(losses: TemperatureLosses, federation: Calibration) -> float:
    return _likeliest_slope([losses], federation.slope, _SITE_SPREAD)


def unlabelled_slope(tempered: Tempering, federation: Calibration) -> float:
    """A model is less right at a new hospital, so it inherits cooling but never sharpening.

    Its scores often shrink there too. Probabilities imply an AUROC, and are sharpened halfway to
    the slope at which they would imply the federation's.
    """
    inherited = min(federation.slope, 1)
    low, high = math.log(inherited), math.log(TemperatureLosses.SLOPES[-1] ** 2)
    for _ in range(10):
        middle = (low + high) / 2
        is_timid = implied_auroc(np.exp(tempered(math.exp(middle)))) < federation.auroc
        low, high = (middle, high) if is_timid else (low, middle)
    return math.sqrt(inherited * math.exp(low))


def implied_auroc(probabilities: Array) -> float:
    """The AUROC, each class against the rest, if labels were drawn from these probabilities."""
    cases = np.sort(probabilities, axis=0)
    others = 1 - cases
    ordered = (cases * (others.cumsum(0) - others / 2)).sum(0)
    pairs = cases.sum(0) * others.sum(0)
    return float(ordered.sum() / max(pairs.sum(), 1e-12))


def operating_threshold(risks: Array, known_cases: Array, sensitivity: float) -> float:
    """The risk from which a site flags `sensitivity` of its cases, rounded down.

    Each of its films counts as a case by its calibrated risk. Beside those expected cases stand
    the risks of `known_cases`, which the model was not trained on.
    """
    expected = risks.clip(1e-12)
    weights = np.append(_EXPECTED_CASES * expected / expected.sum(), np.ones(len(known_cases)))
    both = np.append(expected, known_cases.clip(1e-12))
    order = np.argsort(both)
    missed = weights[order].cumsum() / weights.sum()
    threshold = float(both[order][np.searchsorted(missed, 1 - sensitivity)])
    digits = 1 - math.floor(math.log10(threshold))
    return min(round(math.floor(threshold * 10**digits) / 10**digits, digits), 0.99)


def risk(log_probabilities: Array, healthy: int) -> Array:
    """The probability of any finding."""
    return np.asarray(1 - np.exp(log_probabilities[:, healthy]))


def _likeliest_slope(losses: Sequence[TemperatureLosses], prior: float, spread: float) -> float:
    penalised = np.square((_LOG_SLOPES - math.log(prior)) / spread) / 2
    for site in losses:
        # The logarithm of a loss is smooth enough for a polynomial through the few slopes.
        logs = np.log(np.maximum(site.totals, 1e-3))
        curve = np.polynomial.Polynomial.fit(_KNOTS, logs, len(_KNOTS) - 1)
        penalised += np.exp(curve(_LOG_SLOPES)) * site.patients / site.films
    return math.exp(_LOG_SLOPES[penalised.argmin()])
