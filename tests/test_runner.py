"""However many cores encode a site's films, each gets the features of a plain forward pass."""

from functools import partial

import numpy as np
import pytest
import torch

from fedcxr.config.model import Architecture, Volume
from fedcxr.models.threads import torch_threads
from fedcxr_site.augmentation import augment
from fedcxr_site.runner import Runner
from tests.data.films import film

IMAGES = np.stack([film(seed, (32, 32)) for seed in range(85)])
ROWS = np.arange(len(IMAGES))


@pytest.fixture
def runner():
    torch.manual_seed(0)
    return Runner(Architecture(image_size=32), 2, torch.device("cpu"))


def augmented(runner):
    change = partial(augment, strength=1, random=np.random.default_rng(0))
    return runner.pooled(IMAGES, ROWS, change)


@pytest.mark.parametrize("threads", [2, 3])
def test_lanes_change_no_feature(runner, threads):
    with torch_threads(1):
        in_turn = augmented(runner)
    with torch_threads(threads):
        assert np.array_equal(augmented(runner), in_turn)
        assert torch.get_num_threads() == threads


def test_kernels_that_were_folded_for_one_pass_are_not_used_in_the_next(runner):
    before = runner.pooled(IMAGES, ROWS[:16])
    weights = runner.network.tensors()
    runner.network.load({k: v + 0.1 if "running_mean" in k else v for k, v in weights.items()})
    ((_, outputs),) = runner.outputs(IMAGES, ROWS[:16])
    assert not np.allclose(outputs.pooled, before)
    np.testing.assert_allclose(runner.pooled(IMAGES, ROWS[:16]), outputs.pooled, 1e-4, 1e-6)


def test_a_failure_in_a_lane_reaches_the_caller_and_leaves_the_network_trainable(runner):
    with torch_threads(2), pytest.raises(RuntimeError, match="channels"):
        runner.pooled(IMAGES, ROWS, lambda batch: batch.repeat(1, 2, 1, 1))
    runner.network(runner.tensor(IMAGES, ROWS[:2])).logits.sum().backward()
    assert runner.network.encoder.body.conv_stem.weight.grad is not None


def test_a_scan_has_the_same_features_alone_as_among_others():
    architecture = Architecture(encoder="compact", image_size=32, volume=Volume(depth=17))
    runner, scans = Runner(architecture, 2, torch.device("cpu")), IMAGES.reshape(5, 17, 32, 32)
    with torch_threads(2):
        alone = [runner.pooled(scans, np.array([row]))[0] for row in range(5)]
        assert np.array_equal(runner.pooled(scans, np.arange(5)), alone)
