"""Each statistic against another implementation, a published example, or a known truth."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

from benchmarks.coverage import SCENARIOS, Scenario, coverage, draw
from fedcxr.methods import calibration
from fedcxr.methods.prevalence import log_softmax
from fedcxr.metrics.calibration import ece
from fedcxr.metrics.intervals import Z, independent_mean, share
from fedcxr.metrics.performance import Answers, curve, performance
from fedcxr.metrics.ranking import auroc_difference, auroc_interval, specificity_at
from fedcxr.metrics.shortcut import border_auroc, border_features, is_likely_shortcut


def sample(patients, seed=0, **settings):
    return draw(Scenario(patients, **settings), patients, np.random.default_rng(seed))


def half_width(figure):
    return (figure.high - figure.low) / 2


@pytest.mark.parametrize("classes", [2, 4])
def test_figures_equal_scikit_learns(classes):
    random = np.random.default_rng(classes)
    labels = random.integers(classes, size=200)
    logs = log_softmax(random.normal(size=(200, classes)) + 1.5 * np.eye(classes)[labels])
    found = performance(Answers(logs, labels, np.arange(200) // 2), range(classes))
    chances, called, truth = np.exp(logs), logs.argmax(1), np.eye(classes)[labels]
    assert [found.auroc.value, found.accuracy.value, found.macro_f1.value] == pytest.approx(
        [
            metrics.roc_auc_score(truth, chances),
            metrics.accuracy_score(labels, called),
            metrics.f1_score(labels, called, average="macro"),
        ]
    )
    assert found.brier.value == pytest.approx(
        metrics.mean_squared_error(truth, chances) * classes / 2
    )
    for label, own in found.classes.items():
        is_case, is_called = labels == label, called == label
        expected = metrics.precision_recall_fscore_support(is_case, is_called, average="binary")
        assert (own.precision.value, own.sensitivity.value, own.f1.value) == pytest.approx(
            expected[:3]
        )
        assert own.specificity.value == pytest.approx(metrics.recall_score(~is_case, ~is_called))
        false, true, _ = metrics.roc_curve(is_case, chances[:, label], drop_intermediate=False)
        for figure, level in ((own.specificity_at_90, 0.9), (own.specificity_at_95, 0.95)):
            assert figure.value == pytest.approx(1 - false[true >= level - 1e-9].min())


@pytest.mark.parametrize(("hits", "films"), [(0, 12), (1, 12), (11, 12), (12, 12), (81, 263)])
def test_a_share_has_clopper_and_pearsons_interval_however_often_films_repeat(hits, films):
    values, patients = 1.0 * (np.arange(films) < hits), np.arange(films)
    for copies in (1, 5):
        found = share(values.repeat(copies), patients.repeat(copies)).estimate
        assert (found.low, found.high) == pytest.approx(
            proportion_confint(hits, films, 0.05, "beta")
        )


def test_a_large_clustered_share_has_the_cluster_robust_width():
    answers, _ = sample(4000, extra_films=2)
    right = 1.0 * (answers.predictions == answers.labels)
    fit = sm.OLS(right, np.ones(len(right))).fit("pinv", "cluster", {"groups": answers.patients})
    found = share(right, answers.patients).estimate
    assert half_width(found) == pytest.approx(Z * fit.bse[0], rel=0.02)


def test_auroc_of_hanley_and_mcneils_ratings():
    """Their 1982 example: an area of 0.893, with a standard error of 0.032."""
    ratings = np.tile(np.arange(5), 2).repeat([33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    found = auroc_interval(np.arange(109) >= 58, ratings, np.arange(109))
    assert found.value == pytest.approx(0.893, abs=5e-4)
    assert half_width(found) / Z == pytest.approx(0.032, abs=0.002)


def test_large_samples_have_delongs_widths():
    ours, rival = sample(2000, case_spread=2)
    is_case, scores = ours.labels == 1, [some.log_probabilities[:, 1] for some in (ours, rival)]
    wins = np.array([some[is_case, None] > some[~is_case] for some in scores])
    covariance = sum(np.cov(wins.mean(axis)) / wins.shape[3 - axis] for axis in (1, 2))
    alone = auroc_interval(is_case, scores[0], ours.patients)
    assert half_width(alone) == pytest.approx(Z * np.sqrt(covariance[0, 0]), rel=0.02)
    gain, contrast = auroc_difference(is_case, *scores, ours.patients), np.array([1, -1])
    assert gain.value == pytest.approx(contrast @ wins.mean((1, 2)))
    assert half_width(gain) == pytest.approx(
        Z * np.sqrt(contrast @ covariance @ contrast), rel=0.03
    )


def test_a_perfect_small_sample_is_not_certain_and_what_cannot_be_estimated_is_none():
    is_case, patients = np.arange(28) < 9, np.arange(28)
    assert auroc_interval(is_case, 1.0 * is_case, patients).low < 0.9
    assert specificity_at(0.9, is_case, 1.0 * is_case, patients) is None
    logs = log_softmax(np.tile([0.0, 1.0], (28, 1)))
    found = performance(Answers(logs, np.zeros(28, int), patients), [0])
    assert found.auroc is found.macro_f1 is found.classes[0].specificity is None
    assert found.classes[0].precision is None


def test_a_mean_over_four_equal_sites_is_twice_as_precise():
    site = share(1.0 * (np.arange(50) < 40), np.arange(50)).estimate
    assert half_width(independent_mean([site] * 4)) == pytest.approx(half_width(site) / 2)


def test_ece_and_curves_equal_scikit_learns():
    answers, _ = sample(200, overconfidence=2)
    chances = np.exp(answers.log_probabilities)
    observed, stated = calibration_curve(
        answers.labels, chances[:, 1], n_bins=5, strategy="quantile"
    )
    raw, _ = ece(chances, answers.labels, answers.patients, bins=5)
    assert raw.value == pytest.approx(np.abs(observed - stated).mean())
    bins = curve(answers, 1, min_patients=40)
    assert [part.observed.value for part in bins] == pytest.approx(observed)
    assert [part.probability for part in bins] == pytest.approx(stated)


def test_debiasing_takes_off_part_of_the_noise_and_none_of_a_real_error():
    def mean_errors(overconfidence):
        draws = (sample(300, seed, overconfidence=overconfidence)[0] for seed in range(30))
        both = (ece(np.exp(d.log_probabilities), d.labels, d.patients) for d in draws)
        return np.mean([[figure.value for figure in pair] for pair in both], axis=0)

    raw, debiased = mean_errors(1)
    assert debiased < 0.7 * raw
    raw, debiased = mean_errors(0.2)
    assert debiased == pytest.approx(raw, rel=0.05) and raw > 0.15


@pytest.mark.parametrize("name", ["28 films", "28 patients, 3 films each"])
def test_intervals_cover_the_truth_at_small_sizes(name):
    covered = coverage(SCENARIOS[name], trials=150, population=20_000)
    assert np.nanmin(list(covered.values())) >= 0.92


@pytest.mark.parametrize("patients", [15, 3000])
def test_the_slope_is_the_penalised_likelihoods(patients):
    answers, _ = sample(patients, overconfidence=2.5)

    def tempered(slope):
        return log_softmax(slope * answers.log_probabilities)

    def penalised(log_slope):
        loss = metrics.log_loss(answers.labels, np.exp(tempered(np.exp(log_slope))))
        return patients * loss + (log_slope - np.log(1.5)) ** 2 / (2 * 0.25**2)

    losses = calibration.temperature_losses(tempered, answers.labels, answers.patients)
    federation = calibration.Calibration(slope=1.5, auroc=0.9, healthy=0, sensitivity=0.9)
    best = np.exp(minimize_scalar(penalised, bounds=(-2, 2)).x)
    assert calibration.labelled_slope(losses, federation) == pytest.approx(best, rel=0.05)
    assert best > 1 if patients == 15 else best < 0.45


def test_calibrated_probabilities_imply_their_auroc_and_their_threshold():
    answers, _ = sample(20_000, prevalence=0.1)
    chances, is_case = np.exp(answers.log_probabilities), answers.labels == 1
    assert calibration.implied_auroc(chances) == pytest.approx(0.9, abs=0.01)
    threshold = calibration.operating_threshold(chances[:, 1], np.empty(0), 0.9)
    assert (chances[is_case, 1] >= threshold).mean() == pytest.approx(0.9, abs=0.02)
    # Many known cases outweigh probabilities that flatter the model.
    flattering = expit(3 * np.diff(answers.log_probabilities)[:, 0])
    threshold = calibration.operating_threshold(flattering, flattering[is_case], 0.9)
    assert (flattering[is_case] >= threshold).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("shrunk_by", "federations", "expected"), [(4, 3, 2), (1, 3, 1), (0.5, 1, 1), (0.5, 0.5, 0.5)]
)
def test_without_labels_timid_scores_are_sharpened_halfway(shrunk_by, federations, expected):
    logs = sample(5000, prevalence=0.5)[0].log_probabilities / shrunk_by
    federation = calibration.Calibration(slope=federations, auroc=0.9, healthy=0, sensitivity=0.9)
    slope = calibration.unlabelled_slope(lambda slope: log_softmax(slope * logs), federation)
    assert slope == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("shape", [(40, 40), (3, 40, 40)])
def test_a_mark_on_the_border_is_a_shortcut_and_one_in_the_middle_is_not(shape):
    random = np.random.default_rng(0)
    patients = np.arange(240) // 3
    labels = (patients % 3 == 0).astype(int)
    films = random.integers(0, 200, (80, *shape), np.uint8)[patients]
    for place, likely in ((slice(10, 30), False), (slice(0, 3), True)):
        films[labels == 1, ..., place, place] += 50
        assert is_likely_shortcut(border_auroc(border_features(films), labels, patients)) == likely
