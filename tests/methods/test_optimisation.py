import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics
from torchvision.ops import sigmoid_focal_loss

from fedcxr.aggregates import Scores
from fedcxr.config.methods import Aggregation, Training
from fedcxr.experiments.phantoms import Hospital, draw_chest
from fedcxr.methods.aggregation import ServerMoments, server_step
from fedcxr.methods.classification import focal_loss
from fedcxr.methods.drift import Proximal, Scaffold
from fedcxr.methods.selection import improves
from fedcxr.metrics.classification import auroc, score
from fedcxr_site.batches import draw, limit_patients
from fedcxr_site.opacities import paint_opacities
from fedcxr_site.optimiser import make_optimiser, remember


def test_fedadam_is_adam_on_parameters_and_an_average_on_statistics():
    random, options = (
        np.random.default_rng(0),
        Aggregation(method="fedadam", server_learning_rate=0.1),
    )
    oracle = torch.zeros(5, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([oracle], 0.1, betas=(0.9, 0.99), eps=1e-6)
    weights, moments = {"w": np.zeros(5), "variance": np.ones(1)}, ServerMoments()
    for _ in range(4):
        change = {"w": random.normal(size=5), "variance": np.array([-0.2])}
        weights, moments = server_step(
            weights, change, moments, options, parameters=["w"], schedule=1
        )
        oracle.grad = -torch.tensor(change["w"])
        adam.step()
    np.testing.assert_allclose(weights["w"], oracle.detach())
    assert weights["variance"] == pytest.approx(0.2)


def test_the_proximal_term_is_the_gradient_of_its_penalty():
    weight = torch.tensor([1.0, 2.0], requires_grad=True)
    term = Proximal(0.5, {"w": weight})
    weight.data += torch.tensor([2.0, -4.0])
    weight.grad = torch.ones(2)
    term.adjust_gradients({"w": weight})
    assert weight.grad.tolist() == [2, -1]


def test_scaffold_under_sgd_is_the_papers_option_two():
    server, own = np.array([0.3], np.float32), np.array([-0.2], np.float32)
    term, weight = Scaffold({"w": server}, {"w": own}, torch.device("cpu")), torch.tensor([1.0])
    for _ in range(5):
        weight.grad = 2 * weight.detach()
        term.adjust_gradients({"w": weight})
        weight -= 0.1 * weight.grad
    assert term.control()["w"] == pytest.approx(own - server + (1 - weight.item()) / (5 * 0.1))


def test_adam_carries_its_step_sizes_over_in_any_memory_layout():
    weight = torch.randn(4, 3, 2, 2).contiguous(memory_format=torch.channels_last).requires_grad_()
    gradient, memory = torch.empty_like(weight).normal_(), {}
    for _ in range(2):
        optimiser = make_optimiser({"w": weight}, {"w": 0.1}, Training(), memory)
        weight.grad = gradient
        optimiser.step()
        memory = remember(optimiser, {"w": weight})
    np.testing.assert_allclose(memory["w"], (1 - 0.999**2) * gradient**2, rtol=1e-3)


def test_focal_loss_equals_torchvisions():
    margins, labels = torch.linspace(-6, 6, 20), torch.arange(20) % 2
    ours = focal_loss(torch.stack([torch.zeros(20), margins], 1), labels, gamma=2)
    torch.testing.assert_close(ours, sigmoid_focal_loss(margins, labels.float(), alpha=-1))


@given(st.lists(st.floats(0, 5), min_size=9, max_size=40).filter(lambda x: sum(x) > 1))
@settings(derandomize=True, deadline=None)
def test_films_are_drawn_as_often_as_their_importance_says(importance):
    importance = np.array(importance)
    drawn = np.concatenate([rows for rows, _ in draw(importance, 10, 8, np.random.default_rng(0))])
    counts = np.bincount(drawn, minlength=len(importance))
    assert np.abs(counts - 80 * importance / importance.sum()).max() <= 1


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=2))
@settings(derandomize=True, deadline=None)
def test_auroc_equals_scikit_learns_with_ties(films):
    cases, scores = map(np.array, zip(*films, (True, 1), (False, 2), strict=True))
    assert auroc(cases, scores) == pytest.approx(metrics.roc_auc_score(cases, scores))


def test_scores_equal_scikit_learns_and_withhold_an_auroc_of_few_patients():
    random = np.random.default_rng(0)
    labels, logs = np.arange(60) % 3, log_softmax(random.normal(size=(60, 3)), axis=1)
    scores = score(logs, labels, np.arange(60), 3)
    assert scores.auroc == pytest.approx(
        metrics.roc_auc_score(labels, np.exp(logs), multi_class="ovr")
    )
    assert scores.loss == pytest.approx(metrics.log_loss(labels, np.exp(logs)))
    assert score(logs, labels, np.arange(60) % 6, 3).auroc is None


def test_rounds_are_compared_on_the_same_sites():
    def scored(area, loss=1.0):
        return Scores(films=20, patients=20, loss=loss, accuracy=0.5, auroc=area)

    best = {"easy": scored(0.95), "hard": scored(0.6)}
    assert not improves({"easy": scored(0.9)}, best, "auroc")
    assert improves({"easy": scored(0.9), "hard": scored(0.7)}, best, "auroc")
    assert improves({"easy": scored(None, 0.5)}, best, "auroc")


def test_opacities_brighten_the_lungs_and_nothing_outside_the_body():
    random = np.random.default_rng(0)
    film, lungs = draw_chest(Hospital(1, 0), False, False, 112, random)
    films = torch.tensor(film).expand(32, 1, -1, -1) / 255
    painted, where = paint_opacities(films, random)
    added = (painted - films).numpy()[:, 0]
    assert added.min() >= 0 and (added.max((1, 2)) > 0.03).all()
    assert added[where[:, 0] < 0.01].max() < 0.02
    assert added[:, lungs > 0].sum() > 0.8 * added.sum()


@given(st.lists(st.floats(1e-3, 1e3), min_size=20, max_size=60))
@settings(derandomize=True, deadline=None)
def test_no_patient_outweighs_a_tenth_of_an_update(importance):
    importance, patients = np.array(importance), np.arange(len(importance)) // 2
    limited = limit_patients(importance, patients, 10)
    shares = np.bincount(patients, limited) / limited.sum()
    assert shares.max() <= 0.1 + 1e-9
    untouched = shares[patients] < 0.1 - 1e-9
    assert (limited[untouched] == importance[untouched]).all()
