import numpy as np
import pytest
import torch

from fedcxr.aggregates import UNLABELLED
from fedcxr.methods.adversarial import Confusion, comparable_draws, draw
from fedcxr.methods.mmd import Embedding, Mmd, Part, squared_mmd
from fedcxr.methods.standardisation import summarise
from fedcxr.methods.terms import Batch
from fedcxr.models.network import Outputs
from fedcxr_site.summaries import mean_embeddings

CPU, BANDWIDTHS = torch.device("cpu"), (0.5, 1.0, 2.0)


def normal(seed, films, shift=0.0):
    return torch.randn(films, 40, generator=torch.Generator().manual_seed(seed)) + shift


def pooled_mmd(x, y):
    """Equation 2 of FairCXRnet, less each film's kernel with itself."""

    def kernel(a, b):
        distances = (a[:, None] - b).square().sum(2)
        return sum(torch.exp(-distances / (2 * sigma**2)) for sigma in BANDWIDTHS) / 3

    def within(a):
        return (kernel(a, a).sum() - len(a)) / (len(a) * (len(a) - 1))

    return within(x) + within(y) - 2 * kernel(x, y).mean()


def test_embedding_mmd_and_its_gradient_converge_to_the_pooled_ones():
    ours, theirs = normal(0, 30).requires_grad_(), normal(1, 50, shift=0.7)
    errors = []
    for frequencies in (96, 1536, 98304):
        embed = Embedding(40, BANDWIDTHS, 0, CPU, frequencies)
        exact = pooled_mmd(ours @ embed.projection, theirs @ embed.projection)
        estimate = squared_mmd(*([Part(1, embed(x).mean(0), len(x))] for x in (ours, theirs)))
        wanted, got = (torch.autograd.grad(value, ours)[0] for value in (exact, estimate))
        errors.append(
            ((estimate / exact - 1).abs().item(), ((got - wanted).norm() / wanted.norm()).item())
        )
    assert errors[0][1] > errors[1][1] > errors[2][1]
    assert errors[2][0] < 0.02 and errors[2][1] < 0.05


def term_value(term, features, labels):
    batch = Batch(None, None, None, torch.as_tensor(labels), None, None)
    return term.loss(batch, Outputs(features, features, None))


def test_mmd_sees_a_scanner_but_not_a_stated_case_mix():
    embed, labels = Embedding(40, BANDWIDTHS, 0, CPU), np.arange(600) % 2
    source = normal(0, 600) + 2 * torch.tensor(labels)[:, None]
    target = normal(1, 600) + 2 * (torch.arange(600) < 30)[:, None]
    unknown = np.full(600, UNLABELLED)

    def both_ways(target, prevalence):
        sites = {"source": (source, labels), "target": (target, unknown)}
        released = {
            n: mean_embeddings(embed(x).numpy(), y, np.arange(600)) for n, (x, y) in sites.items()
        }
        terms = {n: Mmd(embed, 1, n, released, {"target": np.array(prevalence)}) for n in sites}
        return [term_value(terms[name], *sites[name]).item() for name in sites]

    assert both_ways(target, [0.95, 0.05]) == pytest.approx([0, 0], abs=0.003)
    assert min(both_ways(target, [0.5, 0.5])) > 0.05
    seen_from_source, seen_from_target = both_ways(target + 1, [0.95, 0.05])
    assert seen_from_source == pytest.approx(seen_from_target, rel=1e-3)
    assert seen_from_source > 0.05


def gaussian(features, labels, rank=2):
    return summarise(features.numpy(), labels, np.arange(len(labels)), rank)


def test_draws_have_the_summarised_mean_and_covariance():
    features = normal(0, 500) @ normal(1, 40) / 6 + 3
    summary = gaussian(features, np.full(500, UNLABELLED), rank=40)
    drawn = draw(summary, np.ones(1), 100_000, np.random.default_rng(0))
    np.testing.assert_allclose(drawn.mean(0), features.mean(0), atol=0.03)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(features.T), atol=0.05)


def test_the_invariance_loss_is_least_where_sites_cannot_be_told_apart():
    torch.manual_seed(0)
    labels = np.arange(200) % 2
    summaries = {
        "a": gaussian(normal(0, 200, 1), labels),
        "b": gaussian(normal(1, 200, -1), np.full(200, UNLABELLED)),
        "one class": gaussian(normal(2, 200), np.zeros(200, int)),
    }
    even = np.array([0.5, 0.5])
    draws = comparable_draws(summaries, {"b": even}, even, np.random.default_rng(0))
    assert draws.keys() == {"a", "b"}
    term = Confusion(draws, CPU)
    apart, between = (term_value(term, normal(3, 200, shift), labels) for shift in (1, 0))
    assert np.log(2) <= between < apart - 0.5
