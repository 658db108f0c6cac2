import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import Ridge

from fedcxr.methods import standardisation
from fedcxr.methods.prevalence import prevalence_offset
from fedcxr.methods.self_training import guess_importance, guess_labels
from fedcxr.methods.warm_start import warm_start

FEATURES = 30
DISEASE = np.random.default_rng(0).normal(size=(3, FEATURES))


def site(random, counts, mean=0.0, scale=1.0):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = random.normal(size=(len(labels), FEATURES)) + random.normal(size=(len(labels), 1))
    return mean + scale * (DISEASE[labels] + noise), labels


def summary(features, labels, rank=FEATURES):
    return standardisation.summarise(features, labels, np.arange(len(labels)), rank)


def unit(vector):
    return vector / np.linalg.norm(vector)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    counts=st.lists(st.tuples(st.integers(3, 40), st.integers(3, 40)), min_size=1, max_size=4),
    shrinkage=st.floats(0.01, 10),
    per_site=st.booleans(),
)
def test_without_the_rank_limit_it_equals_ridge_on_pooled_films(counts, shrinkage, per_site):
    random = np.random.default_rng(1)
    sites = [
        site(random, n, random.normal(size=FEATURES), random.uniform(1, 3, FEATURES))
        for n in counts
    ]
    summaries = [summary(*held) for held in sites]
    fit = warm_start(summaries, 2, shrinkage, per_site=per_site)

    frames = [(fit.feature_mean, fit.feature_scale)] * len(sites)
    if per_site:
        frames = [standardisation.match_labelled(held, fit.reference) for held in summaries]
    pooled = np.vstack(
        [(x - mean) / scale for (x, _), (mean, scale) in zip(sites, frames, strict=True)]
    )
    labels = np.concatenate([y for _, y in sites])
    ridge = Ridge(alpha=shrinkage * len(labels)).fit(pooled, labels)
    np.testing.assert_allclose(unit(fit.weight[1] - fit.weight[0]), unit(ridge.coef_), atol=2e-4)
    midpoint = (pooled[labels == 0].mean(0) + pooled[labels == 1].mean(0)) / 2
    assert np.ptp(fit.weight @ midpoint + fit.bias) < 1e-3


def test_how_films_are_divided_among_sites_does_not_matter():
    random = np.random.default_rng(2)
    features, labels = site(random, (40, 25, 30))
    whole = warm_start([summary(features, labels)], 3, 1, per_site=False)
    parts = np.array_split(random.permutation(len(labels)), 4)
    divided = warm_start([summary(features[p], labels[p]) for p in parts], 3, 1, per_site=False)
    np.testing.assert_allclose(divided.weight, whole.weight, atol=1e-5)
    np.testing.assert_allclose(divided.bias, whole.bias, atol=1e-5)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_scanner_is_removed_whatever_the_case_mix(labelled):
    random = np.random.default_rng(3)
    source = site(random, (4000, 4000))
    rare = site(random, (7600, 400), mean=5.0, scale=2.0)
    reference = warm_start([summary(*source, 0)], 2, 1, per_site=True).reference
    if labelled:
        mean, scale = standardisation.match_labelled(summary(*rare, 0), reference)
    else:
        mean, scale = standardisation.match_unlabelled(rare[0], reference, np.array([0.95, 0.05]))
    for label in (0, 1):
        seen = ((rare[0] - mean) / scale)[rare[1] == label].mean(0)
        np.testing.assert_allclose(seen, reference.class_means[label], atol=0.2)


def test_the_only_site_with_a_class_is_not_centred_on_its_own_mean():
    random = np.random.default_rng(4)
    summaries = [summary(*site(random, counts), 0) for counts in ((2000, 2000), (0, 0, 2000))]
    fit = warm_start(summaries, 3, 1, per_site=True)
    frames = [standardisation.match_labelled(held, fit.reference) for held in summaries]
    np.testing.assert_allclose(frames[0][0], frames[1][0], atol=1e-3)
    assert np.linalg.norm(fit.reference.class_means[2]) > 1


@given(st.floats(0.01, 0.99), st.floats(0.1, 10))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_the_offset_makes_mean_probability_equal_prevalence(share, sharpness):
    logits = sharpness * np.random.default_rng(5).normal(size=(200, 3))
    prevalence = np.array([share, (1 - share) / 4, 3 * (1 - share) / 4])
    chances = softmax(logits + prevalence_offset(logits, prevalence), axis=1)
    np.testing.assert_allclose(chances.mean(0), prevalence, atol=1e-4)


def test_guesses_are_the_surest_films_in_the_stated_proportion():
    logits = np.stack([np.zeros(20), np.arange(20.0)], axis=1)
    labels = guess_labels(logits, np.array([0.8, 0.2]), confident=0.5)
    assert labels.tolist() == [0] * 8 + [-1] * 10 + [1] * 2
    importance = guess_importance(labels, np.array([0.6, 0.4]))
    assert [importance[labels == label].sum() for label in (-1, 0, 1)] == pytest.approx(
        [0, 0.6, 0.4]
    )
