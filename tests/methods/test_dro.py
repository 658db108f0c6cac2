import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from fedcxr.config.methods import Dro
from fedcxr.methods import dro

LOSSES = {"a": 0.2, "b": 1.1, "c": 0.6}
START = dro.GroupWeights.uniform({"a": 100, "b": 10, "c": 40})


def weights(groups):
    return list(groups.weights.values())


def test_alpha_zero_is_the_exponentiated_gradient_update():
    expected, groups = np.full(3, 1 / 3), START
    for _ in range(5):
        expected *= np.exp(0.1 * np.array([*LOSSES.values()]))
        expected /= expected.sum()
        groups = dro.update(groups, LOSSES, Dro(alpha=0, step_size=0.1), steps=1)
    assert weights(groups) == pytest.approx(expected)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 100])
def test_weights_settle_at_the_softmax_of_loss_over_alpha(alpha):
    groups = START
    for _ in range(100):
        groups = dro.update(groups, LOSSES, Dro(alpha=alpha, step_size=0.1), steps=20)
    assert weights(groups) == pytest.approx(softmax(np.array([*LOSSES.values()]) / alpha))


@given(st.sampled_from([0, 0.01, 0.5, 3]), st.floats(0.001, 2), st.integers(1, 30))
@settings(derandomize=True, deadline=None)
def test_a_round_equals_its_steps_taken_one_by_one(alpha, step_size, steps):
    expected = np.log(np.full(3, 1 / 3))
    for _ in range(steps):
        expected = (expected + step_size * np.array([*LOSSES.values()])) / (1 + step_size * alpha)
    groups = dro.update(START, LOSSES, Dro(alpha=alpha, step_size=step_size), steps)
    assert weights(groups) == pytest.approx(softmax(expected))


def test_a_silent_group_keeps_its_weight():
    groups = dro.update(START, {"a": 0.2, "b": 5.0}, Dro(step_size=1), steps=3)
    assert groups.weights["c"] == pytest.approx(1 / 3)
    assert sum(weights(groups)) == pytest.approx(1)


def test_a_private_group_gets_the_weight_of_a_reported_one_with_its_loss():
    options, groups, score = Dro(step_size=0.3), START, 0.0
    for _ in range(4):
        groups = dro.update(groups, LOSSES, options, steps=2)
        score = dro.ascend(score, LOSSES["b"], options, steps=2)
    importance = dro.film_importance(["secret"] * 5 + ["b"], groups, {"secret": score})
    assert importance[:5].sum() == pytest.approx(groups.weights["b"])
    assert importance[5] == pytest.approx(groups.weights["b"] / 10)
