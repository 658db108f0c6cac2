"""Keeping sites from drifting apart within a round."""

from collections import Counter

import torch
from torch import Tensor

from fedcxr.methods.terms import Term
from fedcxr.records import Tensors


def _gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad


class Proximal(Term):
    """FedProx (Li et al. 2020): adds `weight / 2 * ‖w − w_server‖²` to the loss."""

    def __init__(self, weight: float, shared: dict[str, Tensor]) -> None:
        self._weight = weight
        self._anchors = {name: tensor.detach().clone() for name, tensor in shared.items()}

    def adjust_gradients(self, parameters: dict[str, Tensor]) -> None:
        for name, anchor in self._anchors.items():
            _gradient(parameters[name]).add_(parameters[name].detach() - anchor, alpha=self._weight)


class Scaffold(Term):
    """SCAFFOLD (Karimireddy et al. 2020): adds the server's control less the site's.

    The site's next control is its mean uncorrected gradient. Under SGD that is the paper's
    option II, and unlike that formula it also holds under Adam.
    """

    def __init__(self, server: Tensors, site: Tensors, device: torch.device) -> None:
        self._corrections = {
            name: torch.tensor(control - site.get(name, 0), device=device)
            for name, control in server.items()
        }
        self._sums = {name: torch.zeros_like(like) for name, like in self._corrections.items()}
        self._steps: Counter[str] = Counter()

    def adjust_gradients(self, parameters: dict[str, Tensor]) -> None:
        gradients = {name: _gradient(parameters[name]) for name in parameters if name in self._sums}
        # Mixed precision skips a step whose gradients overflowed; so must the mean.
        if not torch.stack([gradient.sum() for gradient in gradients.values()]).isfinite().all():
            return
        self._steps.update(gradients.keys())
        for name, gradient in gradients.items():
            self._sums[name] += gradient
            gradient += self._corrections[name]

    def control(self) -> Tensors:
        return {
            name: (sum / max(self._steps[name], 1)).cpu().numpy()
            for name, sum in self._sums.items()
        }
