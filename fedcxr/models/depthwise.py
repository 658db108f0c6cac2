"""A quicker gradient for the kernels of depthwise convolutions on a CPU.

oneDNN has a fast kernel gradient for 3 × 3 kernels only. For larger ones, that gradient is written
here as a depthwise convolution of the input with the output's gradient, which oneDNN does well.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def convolve(convolution: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What `convolution` would give if it held `weight` and `bias`."""
    is_slow = (
        convolution.groups == convolution.in_channels == convolution.out_channels > 1
        and max(convolution.kernel_size) > 3
        and convolution.dilation == (1, 1)
        and convolution.padding_mode == "zeros"
        and not isinstance(convolution.padding, str)
    )
    learning = torch.is_grad_enabled() and weight.requires_grad
    out: Tensor
    if is_slow and learning and maps.is_cpu and not torch.is_autocast_enabled("cpu"):
        out = _Depthwise.apply(maps, weight, bias, convolution.stride, convolution.padding)
    else:
        out = convolution._conv_forward(maps, weight, bias)
    return out


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any
    ) -> Tensor:
        context.save_for_backward(maps, weight)
        context.geometry = stride, padding
        return functional.conv2d(maps, weight, bias, stride, padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), (stride, padding) = context.saved_tensors, context.geometry
        films, channels = maps.shape[:2]
        of_maps = None
        if context.needs_input_grad[0]:
            of_maps = torch.ops.aten.convolution_backward(
                *(gradient, maps, weight, None, stride, padding, (1, 1), False, (0, 0), channels),
                (True, False, False),
            )[0]
        # Each channel of each film becomes a channel of one image, with a kernel of its own.
        stacked = maps.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
        kernels = gradient.flatten(0, 1)[:, None]
        taps = functional.conv2d(stacked, kernels, None, 1, padding, stride, films * channels)
        taps = taps[0, :, : weight.shape[2], : weight.shape[3]]
        of_weight = taps.reshape(films, *weight.shape).sum(0)
        of_bias = gradient.sum((0, 2, 3)) if context.needs_input_grad[2] else None
        return of_maps, of_weight, of_bias, None, None
