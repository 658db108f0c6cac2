"""The studies' statistics against independent implementations, and against known truths."""

import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from benchmarks.study_coverage import Design, simulate
from fedcxr.experiments.studies.figures import Examiner
from fedcxr.experiments.studies.transfer_analysis import contrasts
from fedcxr.metrics.comparison import delong, delong_test, holm, mcnemar, sign_flip_test
from fedcxr.metrics.resampling import Figure, mean_overlap, resample_patients
from fedcxr.metrics.weighted import weighted_scores


def predicted(random, labels, classes=2, decimals=8):
    logits = (np.eye(classes)[labels] + random.normal(size=(len(labels), classes))).round(decimals)
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 3])
def test_weighted_scores_are_scikit_learns(classes):
    random = np.random.default_rng(classes)
    labels = random.integers(classes, size=60)
    # Few distinct rows, so that there are ties.
    chances = predicted(random, labels, classes)[random.integers(15, size=60)]
    weights = random.integers(4, size=(3, 60)).astype(float)
    ours, called = weighted_scores(chances, labels, np.arange(60), weights), chances.argmax(1)
    scores, average = (chances[:, 1], "binary") if classes == 2 else (chances, "macro")
    for index, some in enumerate(weights):
        how = {"sample_weight": some}
        theirs = {
            "auroc": metrics.roc_auc_score(labels, scores, multi_class="ovr", **how),
            "accuracy": metrics.accuracy_score(labels, called, **how),
            "precision": metrics.precision_score(labels, called, average=average, **how),
            "sensitivity": metrics.recall_score(labels, called, average=average, **how),
            "f1": metrics.f1_score(labels, called, average=average, **how),
            "brier": metrics.brier_score_loss(labels, scores, scale_by_half=True, **how),
        }
        assert {name: values[index] for name, values in ours.items()} == pytest.approx(theirs)


def test_what_one_class_cannot_show_is_not_estimated():
    chances = predicted(np.random.default_rng(0), labels := np.ones(20, int))
    figures = Examiner("a", labels, np.arange(20), [np.arange(20)]).figures([[chances]])
    assert np.isnan([figures[name].estimate for name in ("auroc", "specificity_at_95")]).all()
    assert figures["sensitivity"].estimate == chances.argmax(1).mean()


def delong_by_the_book(first, second, labels):
    """Equations 2 to 5 of DeLong, DeLong and Clarke-Pearson (1988)."""
    wins = np.array(
        [np.sign(p[labels == 1, 1][:, None] - p[labels == 0, 1]) / 2 + 0.5 for p in (first, second)]
    )
    covariance = sum(np.cov(wins.mean(axis)) / wins.shape[3 - axis] for axis in (1, 2))
    contrast = np.array([1, -1])
    return contrast @ wins.mean((1, 2)), contrast @ covariance @ contrast


@pytest.mark.parametrize("seed", range(5))
def test_delong_follows_its_paper_and_copies_of_a_film_add_nothing(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=40)
    first, second = (predicted(random, labels)[random.integers(25, size=40)] for _ in range(2))
    difference, variance = delong_by_the_book(first, second, labels)
    assert delong(first, second, labels, np.arange(40)) == pytest.approx((difference, variance))
    thrice = np.tile(np.arange(40), 3)
    copied = delong(first[thrice], second[thrice], labels[thrice], thrice)
    assert copied == pytest.approx((difference, variance))
    p = stats.chi2.sf(difference**2 / variance, 1)
    assert delong_test([copied]) == pytest.approx((difference, p))
    assert delong_test([delong(first, first, labels, np.arange(40))]) == (0, 1)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (4, 4), (3, 11), (40, 21)])
def test_mcnemar_is_statsmodels_exact_test(wins, losses):
    first = np.repeat([True, True, False, False], [5, wins, losses, 2])
    second = np.repeat([True, False, True, False], [5, wins, losses, 2])
    expected = their_mcnemar([[5, wins], [losses, 2]], exact=True).pvalue
    assert mcnemar(first, second, np.arange(len(first))) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_sign_flips_are_scipys_for_seeds_and_for_patients(seed):
    def theirs(values):
        return stats.permutation_test([values], np.sum, permutation_type="samples").pvalue

    random = np.random.default_rng(seed)
    values = random.normal(0.4, size=7)
    assert sign_flip_test(values) == pytest.approx(theirs(values))
    (first, second), patients = random.random((2, 30)) < [[0.7], [0.4]], np.arange(30) % 9
    net = np.bincount(patients, 1.0 * first - second)
    assert mcnemar(first, second, patients) == pytest.approx(theirs(net))


def test_sign_flips_of_many_seeds_are_drawn():
    signs = np.repeat([1.0, -1.0], [20, 10])
    assert sign_flip_test(signs) == pytest.approx(stats.binomtest(20, 30).pvalue, abs=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_holm_is_statsmodels(seed):
    values = np.random.default_rng(seed).random(8).round(1) ** 3
    adjusted = holm([np.nan, *values])
    assert np.isnan(adjusted[0])
    assert adjusted[1:] == pytest.approx(multipletests(values, method="holm")[1])


def test_the_run_bootstrap_is_that_of_all_resamples_of_whole_seeds():
    runs = np.random.default_rng(0).normal(size=(5, 4))
    figure = Figure(runs, None, overlap=0, patients=99, is_share=False)
    means = [runs[list(seeds)].mean() for seeds in itertools.product(range(5), repeat=5)]
    error = np.sqrt(np.var(means) * 5 / 4)
    assert figure.run_bootstrap() == pytest.approx(stats.t.interval(0.95, 4, runs.mean(), error))
    # Nadeau and Bengio: (1/J + test/training) times the variance, here for a 20% test set.
    error = np.sqrt((1 / 5 + 20 / 80) * runs.mean(1).var(ddof=1))
    overlapping = Figure(runs, None, 0.2, 99, is_share=False).run_bootstrap()
    assert overlapping == pytest.approx(stats.t.interval(0.95, 4, runs.mean(), error))
    assert mean_overlap([np.arange(10), np.arange(8, 18)]) == 0.2

    theirs = stats.bootstrap([runs.ravel()], np.mean, method="percentile", rng=0)
    ours = figure.independent_runs_bootstrap(np.random.default_rng(1))
    assert ours == pytest.approx(theirs.confidence_interval, abs=0.04)


def test_the_image_bootstrap_is_scipys_over_patients():
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(200), 2)
    labels = patients % 2
    first, second = (predicted(random, labels[::2])[patients] for _ in range(2))
    examiner = Examiner("a", labels, patients, [np.arange(400)], resamples=4000)
    one, other = (examiner.figures([[p]], calibration=False)["auroc"] for p in (first, second))

    def gain(others, cases, axis):
        areas = [
            stats.mannwhitneyu(p[2 * cases, 1], p[2 * others, 1], axis=axis).statistic
            for p in (first, second)
        ]
        return (areas[0] - areas[1]) / 100**2

    theirs = stats.bootstrap(
        np.arange(200).reshape(-1, 2).T, gain, n_resamples=4000, method="percentile", rng=0
    )
    assert (one - other).interval() == pytest.approx(theirs.confidence_interval, abs=0.007)
    counts = resample_patients(patients, labels, 10, random)
    assert (counts[:, ::2] == counts[:, 1::2]).all()
    assert (counts[:, labels == 1].sum(1) == 200).all()


def test_a_perfect_score_still_has_an_interval():
    perfect = Figure(np.ones((1, 1)), np.ones((100, 1)), overlap=1, patients=400)
    wilson = proportion_confint(400, 400, method="wilson")
    assert perfect.interval() == pytest.approx(wilson, abs=1e-4)
    assert (perfect - perfect).interval() == pytest.approx((-0.01, 0.01), abs=1e-3)


def test_a_harder_target_moves_the_double_difference_and_not_the_same_target_contrast():
    easy, hard = (Figure(np.full((2, 2), value), None, 0, 9) for value in (0.9, 0.7))
    found = contrasts(aa=easy, ab=hard, bb=hard, ba=easy)
    assert found["double_difference"].estimate == pytest.approx(0.4)
    assert found["same_target"].estimate == pytest.approx(0)


@pytest.mark.parametrize("design", [Design(6, 2, 28), Design(4, 1, 48, 3, overlap=0.2)], ids=str)
def test_intervals_cover_and_tests_keep_their_level(design):
    """The limits allow for so few repeats; the benchmark has more."""
    shares = simulate(design, 150)
    assert shares.pop("as published") < 0.9
    for name, share in shares.items():
        assert share >= 0.9 if "," in name else share <= 0.09, name
