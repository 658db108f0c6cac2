import copy

import numpy as np
import pytest
import torch

from fedcxr.config.model import Architecture, Volume
from fedcxr.models import chunks
from fedcxr.models.network import Network
from fedcxr.models.roles import batch_norms
from fedcxr_site.augmentation import augment

AGGREGATORS = ["transformer", "mean", "attention"]
SCANS = torch.rand(3, 1, 5, 32, 32, generator=torch.Generator().manual_seed(0))


def build(encoder="test_resnet", **volume):
    torch.manual_seed(0)
    options = {"image_size": 32, "pooling": "average", "pooled_stages": 1}
    return Network(Architecture(encoder=encoder, volume=Volume(depth=5, **volume), **options), 2)


def as_if_trained(network):
    """Much starts at zero, which would hide a wrong gradient."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return network


def step(network, frozen):
    network.train()
    for norm in batch_norms(network).values():
        norm.train(not frozen)
    torch.manual_seed(1)
    network(SCANS).logits.square().sum().backward()
    return {name: part.grad for name, part in network.named_parameters()}


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("encoder", ["test_resnet", "compact"])
def test_chunked_and_unchunked_gradients_agree(encoder, aggregator):
    chunked, whole = (
        step(as_if_trained(build(encoder, aggregator=aggregator, chunk=chunk)), frozen=True)
        for chunk in (4, 1000)
    )
    assert all(gradient.any() for name, gradient in whole.items() if "encoder" in name)
    torch.testing.assert_close(chunked, whole, rtol=1e-3, atol=1e-4)


def test_running_a_chunk_again_changes_neither_gradients_nor_live_statistics(monkeypatch):
    network = as_if_trained(build(chunk=6, dropout=0.3))
    plain = copy.deepcopy(network)
    gradients = step(network, frozen=False)
    monkeypatch.setattr(chunks, "checkpoint", lambda function, indices, **_: function(indices))
    torch.testing.assert_close(gradients, step(plain, frozen=False))
    torch.testing.assert_close(network.state_dict(), plain.state_dict())
    assert {int(norm.num_batches_tracked) for norm in batch_norms(network).values()} == {3}


@pytest.mark.parametrize(("scans", "depth"), [(8, 64), (32, 64), (63, 4), (3, 50), (1, 33)])
def test_each_chunk_samples_the_whole_batch(scans, depth):
    dealt = chunks.deal(scans, depth, 32)
    assert sorted(torch.cat(dealt).tolist()) == list(range(scans * depth))
    for chunk in dealt:
        assert 16 <= len(chunk) <= 32
        assert len(set((chunk // depth).tolist())) >= min(scans, 16)
        assert np.ptp((chunk % depth).numpy()) >= depth / 2


def test_chunks_keep_no_activations_for_the_backward_pass():
    def kept(chunk):
        network, sizes = build(aggregator="mean", chunk=chunk).train(), []

        def count(tensor):
            sizes.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            network(SCANS)
        return sum(sizes)

    assert kept(4) < kept(1000) / 100


@pytest.mark.parametrize("aggregator", AGGREGATORS)
def test_every_aggregator_starts_as_the_mean_and_ignores_order(aggregator):
    network = build(aggregator=aggregator, chunk=4)
    flat = Network(network.architecture.model_copy(update={"volume": None}), 2, network.encoder)
    each = flat(SCANS[:, 0].flatten(0, 1)[:, None]).pooled.view(3, 5, -1)
    torch.testing.assert_close(network(SCANS).pooled, each.mean(1))
    as_if_trained(network)
    torch.testing.assert_close(network(SCANS.flip(2)).logits, network(SCANS).logits)


def test_the_papers_network_has_the_papers_size_and_trains():
    network = build("mobilevit_xxs", layer_norm=True, dropout=0.3, chunk=8)
    assert network.head.in_features == 320
    assert round(sum(part.numel() for part in network.parameters()) / 1e6, 2) == 3.42
    gradients = step(network, frozen=False)
    stem = next(iter(gradients.values()))
    assert stem.shape[1] == 1 and stem.any()
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_a_scans_slices_are_augmented_as_one():
    film = SCANS[:, :, 0]
    scans = augment(film[:, :, None].repeat(1, 1, 4, 1, 1), 1, np.random.default_rng(0))
    assert not torch.allclose(scans[:, :, 0], film, atol=0.1)
    torch.testing.assert_close(scans, scans[:, :, :1].expand_as(scans))
