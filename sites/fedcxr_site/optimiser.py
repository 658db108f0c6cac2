"""A site's optimiser, which remembers its gradients' sizes from round to round."""

import torch
from torch import Tensor

from fedcxr.config.methods import Training
from fedcxr.records import Tensors

_STEP = "step"


def make_optimiser(
    parameters: dict[str, Tensor], rates: dict[str, float], settings: Training, memory: Tensors
) -> torch.optim.Optimizer:
    """Momentum starts afresh, since it pointed away from weights that the server has replaced."""
    groups = [
        {"params": [parameters[name] for name in parameters if rates[name] == rate], "lr": rate}
        for rate in sorted(set(rates.values()))
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, weight_decay=settings.weight_decay)
    optimiser = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
    if memory:
        for name, parameter in parameters.items():
            optimiser.state[parameter] = {
                "step": torch.tensor(memory[_STEP], device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                # The fused kernel needs the parameter's own memory layout.
                "exp_avg_sq": torch.empty_like(parameter).copy_(torch.tensor(memory[name])),
            }
    return optimiser


def remember(optimiser: torch.optim.Optimizer, parameters: dict[str, Tensor]) -> Tensors:
    memory = {}
    for name, parameter in parameters.items():
        if state := optimiser.state.get(parameter):
            memory[name] = state["exp_avg_sq"].cpu().numpy()
            memory[_STEP] = state["step"].cpu().numpy()
    return memory
