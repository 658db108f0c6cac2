"""Folding BatchNorm into the convolution before it, whenever its statistics are not moving.

Scaling a kernel is far cheaper than scaling its output. The stored tensors stay as they are, and
gradients reach them through the fold.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fedcxr.models.depthwise import convolve


def fold_batch_norms(body: nn.Module, example: Tensor) -> None:
    """`body` must be in evaluation mode, and take `example`."""
    for convolution, norm in _foldable_pairs(body, example):
        convolution.forward = _Folded(convolution, norm)  # type: ignore[assignment]
        norm.forward = partial(_activate, norm)  # type: ignore[method-assign]


@contextmanager
def folded_once(network: nn.Module) -> Iterator[None]:
    """For many batches through a network whose tensors and mode stay as they are."""
    folds = [part.forward for part in network.modules() if isinstance(part.forward, _Folded)]
    try:
        with torch.no_grad():
            for fold in folds:
                fold.kept = fold.kernel()
        yield
    finally:
        for fold in folds:
            fold.kept = None


@dataclass
class _Folded:
    convolution: nn.Conv2d
    norm: nn.BatchNorm2d
    kept: tuple[Tensor, Tensor | None] | None = None

    def __call__(self, maps: Tensor) -> Tensor:
        return convolve(self.convolution, maps, *(self.kept or self.kernel()))

    def kernel(self) -> tuple[Tensor, Tensor | None]:
        weight, bias, norm = self.convolution.weight, self.convolution.bias, self.norm
        if norm.training:
            return weight, bias
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        centre = norm.running_mean if bias is None else norm.running_mean - bias
        return weight * gain[:, None, None, None], norm.bias - gain * centre


def _activate(norm: Any, maps: Tensor) -> Any:
    if norm.training:
        return type(norm).forward(norm, maps)
    # timm's BatchNormAct2d holds the activation too.
    return norm.act(norm.drop(maps)) if hasattr(norm, "act") else maps


def _foldable_pairs(body: nn.Module, example: Tensor) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """Those that run once, where the norm alone reads the convolution's output."""
    makers: dict[Any, nn.Conv2d] = {}
    readers: dict[Any, nn.BatchNorm2d] = {}
    calls: Counter[nn.Module] = Counter()

    def note_output(convolution: Any, _: Any, output: Tensor) -> None:
        makers[output.grad_fn] = convolution
        calls[convolution] += 1

    def note_input(norm: Any, inputs: tuple[Tensor]) -> None:
        readers[inputs[0].grad_fn] = norm
        calls[norm] += 1

    hooks = []
    for part in body.modules():
        if type(part) is nn.Conv2d:
            hooks.append(part.register_forward_hook(note_output))
        elif type(part).__name__ in ("BatchNorm2d", "BatchNormAct2d") and part.affine:
            hooks.append(part.register_forward_pre_hook(note_input))
    with torch.enable_grad():
        outputs = body(example.clone().requires_grad_())
    for hook in hooks:
        hook.remove()

    uses = _count_uses([outputs] if isinstance(outputs, Tensor) else outputs)
    pairs = [
        (makers[node], readers[node]) for node in makers if node in readers and uses[node] == 1
    ]
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1]


def _count_uses(outputs: list[Tensor]) -> Counter[Any]:
    """How many operations read each node of the autograd graph."""
    uses = Counter(output.grad_fn for output in outputs)
    unvisited = list(uses)
    while unvisited:
        for source, _ in getattr(unvisited.pop(), "next_functions", ()):
            uses[source] += 1
            if uses[source] == 1:
                unvisited.append(source)
    return uses
