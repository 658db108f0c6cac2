"""Making any encoder's convolutions depthwise-separable, as FairCXRnet does to DenseNet-201."""

from typing import Any

import torch
from torch import nn


def make_separable(module: nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is nn.Conv2d and _is_wide(child):
            module.add_module(name, _factorise(child))
        else:
            make_separable(child)


def _is_wide(conv: nn.Conv2d) -> bool:
    return conv.groups == 1 and conv.in_channels > 1 and max(conv.kernel_size) > 1


@torch.no_grad()
def _factorise(full: Any) -> nn.Sequential:
    """The separable pair nearest to `full`, so that pretraining is not thrown away."""
    inputs, outputs = full.in_channels, full.out_channels
    depthwise = nn.Conv2d(
        inputs, inputs, full.kernel_size, full.stride, full.padding, full.dilation, inputs, False
    )
    pointwise = nn.Conv2d(inputs, outputs, 1, bias=False)
    left, sizes, right = torch.linalg.svd(full.weight.flatten(2).transpose(0, 1), False)
    depthwise.weight.copy_(right[:, 0].reshape(depthwise.weight.shape))
    pointwise.weight.copy_((left[:, :, 0] * sizes[:, :1]).T[:, :, None, None])
    pointwise.bias = full.bias
    return nn.Sequential(depthwise, pointwise)
