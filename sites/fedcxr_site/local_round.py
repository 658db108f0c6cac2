"""One round at a site: the run's methods, composed into an objective, and what they report."""

from dataclasses import dataclass

import numpy as np
import torch

from fedcxr.aggregates import LossSum, Update
from fedcxr.config.run import Recipe
from fedcxr.methods.classification import Classification
from fedcxr.methods.drift import Proximal, Scaffold
from fedcxr.methods.terms import Term
from fedcxr.models.roles import assign_roles
from fedcxr.protocol import Train, Trained
from fedcxr.randomness import derive_seed
from fedcxr_site.batches import make_batches
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.optimiser import make_optimiser, remember
from fedcxr_site.runner import Runner
from fedcxr_site.state import Learnt
from fedcxr_site.trainer import Objective, train


@dataclass(frozen=True)
class RoundResult:
    reply: Trained
    learnt: Learnt


def run_round(
    runner: Runner, data: SiteData, recipe: Recipe, request: Train, learnt: Learnt
) -> RoundResult:
    """Train the runner's network, which must already hold the request's weights."""
    settings, device = recipe.training, runner.device
    seed = derive_seed(recipe.seed, request.site, request.after_round + 1)
    torch.manual_seed(seed)  # for dropout
    roles = assign_roles(runner.network, settings)
    parameters: dict[str, torch.Tensor] = {
        name: runner.network.get_parameter(name) for name in roles.trained
    }
    training = data.rows("train")

    classification = Classification(settings, request.briefing.class_mix, device)
    terms: list[Term] = [classification]
    if scaffold := request.control and Scaffold(request.control, learnt.control, device):
        terms.append(scaffold)
    if weight := recipe.aggregation.proximal_weight:
        terms.append(Proximal(weight, {name: parameters[name] for name in roles.shared_parameters}))

    rates = dict.fromkeys(parameters, settings.learning_rate * request.learning_rate_scale)
    optimiser = make_optimiser(parameters, rates, settings, learnt.optimiser)
    random = np.random.default_rng(seed)
    batches = make_batches(runner, data, np.ones(len(training)), settings, random)
    train(runner, parameters, batches, [Objective(terms, optimiser)], settings)

    after = runner.network.tensors()
    control = scaffold.control() if scaffold else {}
    rows, losses = classification.seen()
    reply = Trained(
        validation=None,
        update=Update(
            patients=data.count_patients(training),
            change={name: after[name] - request.weights[name] for name in roles.shared},
            control_change={name: control[name] - learnt.control.get(name, 0) for name in control},
        ),
        loss=LossSum(films=len(rows), patients=data.count_patients(rows), total=losses.sum()),
    )
    local = {name: after[name] for name in roles.local}
    memory = remember(optimiser, parameters)
    return RoundResult(reply, Learnt(tensors=local, control=control, optimiser=memory))
