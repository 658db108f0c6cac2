"""Figures that are safe alone, and would describe one patient together."""

import numpy as np

from fedcxr.config.policy import Policy
from fedcxr.metrics.performance import Answers, performance
from fedcxr_site.disclosure import Disclosure
from fedcxr_site.evidence import released_curve


def test_sums_of_groups_do_not_single_out_a_patient():
    """Wards a and b less teams p and q would be patient 40 alone."""
    ward = np.repeat(["a", "b", "c", "d"], [20, 21, 19, 20])
    team = np.concatenate([np.tile(["p", "q"], 20), np.tile(["r", "s"], 20)])
    allowed = Disclosure(np.arange(80) % 2, np.arange(80), Policy())
    assert [*allowed.groups({"ward": ward, "team": team})] == ["ward"]
    nested = np.repeat(["a", "b", "c", "d"], 20)
    assert [*allowed.groups({"ward": nested, "team": team})] == ["ward", "team"]


def test_the_curve_and_the_ece_do_not_give_a_films_probability():
    """Of 73 films, the ECE's first bin holds 19 and the curve's first two hold 21."""
    chances = np.sort(np.random.default_rng(0).uniform(0.2, 0.8, 73))
    labels = 1 * (np.arange(73) < 19)
    answers = Answers(np.log(np.stack([1 - chances, chances], 1)), labels, np.arange(73))
    ece, bins = performance(answers, []).ece.value, released_curve(answers, 1, Policy())
    gaps = [part.cases - part.films * part.probability for part in bins]
    first = (73 * ece + sum(gaps)) / 2  # Only the ECE's first bin has a gap above 0.
    assert 1e-3 < abs(first - sum(gaps[:2]) - chances[19:21].sum()) < 0.3
