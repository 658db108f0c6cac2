import copy

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedcxr.models.depthwise import convolve
from fedcxr.models.folding import fold_batch_norms


class Shortcut(nn.Module):
    """The first convolution's output is also read past its norm, so it must not be folded."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 1)
        self.norms = nn.ModuleList([nn.BatchNorm2d(4), nn.BatchNorm2d(4)])

    def forward(self, images):
        maps = self.first(images)
        return self.norms[1](self.second(self.norms[0](maps) + maps))


def folded(model):
    return [part for part in model.modules() if "forward" in vars(part)]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_resnet", None])
def test_folding_changes_no_output_gradient_or_statistic(name, training):
    torch.manual_seed(0)
    plain = timm.create_model(name, in_chans=1, num_classes=2) if name else Shortcut()
    for part in plain.modules():
        if isinstance(part, nn.BatchNorm2d):
            for tensor in (part.weight, part.bias, part.running_mean, part.running_var):
                nn.init.uniform_(tensor, 0.5, 1)
    plain = plain.double().eval()
    quick, images = copy.deepcopy(plain), torch.rand(3, 1, 64, 64).double()
    fold_batch_norms(quick, images)
    assert len(folded(quick)) > 10 if name else folded(quick) == [quick.second, quick.norms[1]]

    results = []
    for model in (plain, quick):
        out = model.train(training)(images)
        out.square().sum().backward()
        results.append([out, model.state_dict(), [p.grad for p in model.parameters()]])
    torch.testing.assert_close(*results)


@given(st.sampled_from([5, 7]), st.integers(1, 2), st.integers(0, 3), st.integers(7, 12))
@settings(derandomize=True, deadline=None, max_examples=30)
def test_the_depthwise_gradient_is_torchs(kernel, stride, padding, height):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 3, kernel, stride, padding, groups=3)
    maps = torch.randn(2, 3, height, 9, requires_grad=True)
    inputs, pull = [maps, layer.weight, layer.bias], torch.randn_like(layer(maps))
    ours = convolve(layer, *inputs)
    assert "Depthwise" in ours.grad_fn.name()
    expected = torch.autograd.grad(layer(maps), inputs, pull)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs, pull), expected)
