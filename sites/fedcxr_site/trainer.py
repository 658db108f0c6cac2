"""A round's local steps. Imports neither Flower nor Ray, so it can be run and timed alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedcxr.config.methods import Training
from fedcxr.methods.terms import Batch, Term
from fedcxr.models.network import Outputs
from fedcxr.models.roles import batch_norms
from fedcxr_site.runner import Runner
from fedcxr_site.state import Learnt

_STEPS_TO_DOUBLE = 100  # the loss scale. torch's 2,000 are more than most runs have.
_STEPS_AT_SCALE = "_growth_tracker"


@dataclass(frozen=True)
class Objective:
    """Terms that are summed and stepped together."""

    terms: Sequence[Term]
    optimiser: torch.optim.Optimizer


def train(
    runner: Runner,
    parameters: dict[str, Tensor],
    batches: Iterable[Batch],
    objectives: Sequence[Objective],
    settings: Training,
    learnt: Learnt,
    forward: Callable[[Tensor], Outputs] | None = None,
) -> Learnt:
    """Step each objective on each batch, changing `parameters`. Updates `learnt`'s loss scale.

    `forward` runs a part of the network in place of the whole.
    """
    network, device = runner.network, runner.device.type
    network.train().requires_grad_(False)
    if settings.batch_norm == "frozen":
        for norm in batch_norms(network).values():
            norm.eval()
    for parameter in parameters.values():
        # A parameter that no loss reaches still has a gradient for terms to adjust.
        parameter.requires_grad_().grad = torch.zeros_like(parameter)

    scaler = torch.amp.GradScaler(
        device, learnt.loss_scale, growth_interval=_STEPS_TO_DOUBLE, enabled=runner.mixed_precision
    )
    scaler.load_state_dict(scaler.state_dict() | {_STEPS_AT_SCALE: learnt.steps_at_scale})
    for batch in batches:
        for objective in objectives:
            with torch.autocast(device, torch.float16, enabled=runner.mixed_precision):
                outputs = (forward or network)(batch.images)
            losses = [term.loss(batch, outputs) for term in objective.terms]
            if not (present := [loss for loss in losses if loss is not None]):
                continue
            objective.optimiser.zero_grad(set_to_none=False)
            scaler.scale(torch.stack(present).sum()).backward()
            scaler.unscale_(objective.optimiser)
            for term in objective.terms:
                term.adjust_gradients(parameters)
            scaler.step(objective.optimiser)
            scaler.update()
    network.zero_grad()
    if state := scaler.state_dict():
        return learnt.replace(loss_scale=state["scale"], steps_at_scale=state[_STEPS_AT_SCALE])
    return learnt
