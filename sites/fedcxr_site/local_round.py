"""One round at a site: the run's methods, composed into objectives, and what they report."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from fedcxr.aggregates import LossSum, Update
from fedcxr.config.policy import Policy
from fedcxr.config.run import Recipe
from fedcxr.methods import dro
from fedcxr.methods.adversarial import Confusion, comparable_draws
from fedcxr.methods.classification import Classification
from fedcxr.methods.drift import Proximal, Scaffold
from fedcxr.methods.mmd import Embedding, Mmd
from fedcxr.methods.segmentation import Segmentation
from fedcxr.methods.self_training import guess_importance
from fedcxr.methods.terms import Batch, Term
from fedcxr.models.network import Outputs
from fedcxr.models.roles import assign_roles
from fedcxr.protocol import Train, Trained
from fedcxr.randomness import derive_seed
from fedcxr.records import Array, Tensors
from fedcxr_site.augmentation import augment
from fedcxr_site.batches import limit_patients, make_batches
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.finding import Finding, painted_batches
from fedcxr_site.group_losses import group_losses
from fedcxr_site.groups import group_names
from fedcxr_site.guessing import with_guesses
from fedcxr_site.optimiser import make_optimiser, remember
from fedcxr_site.runner import Runner
from fedcxr_site.state import Learnt
from fedcxr_site.summaries import gaussian_summary, mean_embeddings, panel
from fedcxr_site.trainer import Objective, train

_MARKER_PACE = 10  # The markers start from nothing.


class _Part(NamedTuple):
    """What training one of the networks rested on, and how it went."""

    patients: int
    losses: dict[str, LossSum]


class LocalRound:
    """`data` holds only what may be trained on, and the runner holds the request's weights."""

    def __init__(
        self,
        runner: Runner,
        data: SiteData,
        recipe: Recipe,
        policy: Policy,
        request: Train,
        learnt: Learnt,
    ) -> None:
        self._runner, self._data, self._recipe, self._policy = runner, data, recipe, policy
        self._request, self._learnt = request, learnt
        self._seed = derive_seed(recipe.seed, request.site, request.after_round + 1)
        self._training = data.rows("train")
        self._labelled = request.site not in request.briefing.prevalence
        self._guesses = None
        if not self._labelled and recipe.self_trains_in(request.after_round + 1):
            stated, seed = (
                request.briefing.prevalence[request.site],
                derive_seed(self._seed, "guesses"),
            )
            self._guesses = with_guesses(runner, data, recipe, policy, stated, seed)
        self._roles = assign_roles(runner.network, recipe.training)
        trained = {name: runner.network.get_parameter(name) for name in self._roles.trained}
        self._finder_parameters: dict[str, torch.Tensor] = {
            name: tensor for name, tensor in trained.items() if name.startswith("finder.")
        }
        self._parameters: dict[str, torch.Tensor] = {
            name: tensor for name, tensor in trained.items() if name not in self._finder_parameters
        }
        self._groups = np.full(len(data.labels), "")
        if recipe.dro and self._labelled:
            self._groups = group_names(data, recipe.dro, request.site, recipe.task.classes)

        torch.manual_seed(self._seed)  # for the discriminator and dropout
        self._classification = Classification(
            recipe.training, request.briefing.class_mix, runner.device
        )
        self._scaffold = Scaffold(request.control, learnt.control, runner.device)
        self._alignment = self._alignment_term()

    def run(self) -> tuple[Trained, Learnt]:
        request, random = self._request, np.random.default_rng(self._seed)
        fine_tuned = [self._fine_tune(random)] if self._recipe.training.fine_tune else []
        parts = [*fine_tuned, *self._train_finder(random)]
        losses = parts[0].losses if parts else {}
        after, everyone = self._runner.network.tensors(), self._data.count_patients(self._training)
        update = Update(
            patients=min((part.patients for part in parts), default=everyone),
            change={name: after[name] - request.weights[name] for name in self._roles.shared},
            control=self._scaffold.control(),
        )
        reply = Trained(validation=None, update=update, losses=losses, **self._aligned(random))
        learnt = self._learnt.replace(
            tensors={name: after[name] for name in self._roles.local},
            control=update.control,
            group_scores=self._private_scores(losses),
        )
        return reply, learnt

    def _fine_tune(self, random: np.random.Generator) -> _Part:
        runner, recipe, data = self._runner, self._recipe, self._data
        objectives, importance = self._objectives(), self._limited(self._importance())
        batches = make_batches(runner, self._guesses or data, importance, recipe, random)
        self._step(self._parameters, batches, objectives)
        memories = [remember(step.optimiser, self._parameters) for step in objectives]
        self._learnt = self._learnt.replace(optimisers=memories)
        losses = {}
        if self._labelled:
            losses = group_losses(
                runner, data, self._groups, self._classification, self._policy, random
            )
        return _Part(data.count_patients(self._training[importance > 0]), losses)

    def _train_finder(self, random: np.random.Generator) -> list[_Part]:
        """On the films known or guessed to be healthy, unless they are of too few patients."""
        runner, recipe, data = self._runner, self._recipe, self._guesses or self._data
        if runner.network.finder is None or recipe.opacities is None:
            return []
        healthy = data.labels[self._training] == recipe.task.classes.index(recipe.opacities.healthy)
        if (patients := data.count_patients(self._training[healthy])) < self._policy.min_patients:
            return []
        finding, parameters = Finding(runner.network.finder), self._finder_parameters
        terms = [finding, *self._restraints(parameters)]
        optimiser = self._optimiser(parameters, 1, self._learnt.finder_optimiser)
        importance = self._limited(1.0 * healthy)
        batches = painted_batches(runner, data, importance, recipe.training, random)
        self._step(parameters, batches, [Objective(terms, optimiser)], finding.forward)
        self._learnt = self._learnt.replace(finder_optimiser=remember(optimiser, parameters))
        films, mean = int(healthy.sum()), float(torch.stack(finding.values).mean())
        loss = LossSum(films=films, patients=patients, total=mean * films)
        return [_Part(patients, {"": loss} if self._labelled else {})]

    def _step(
        self,
        parameters: dict[str, torch.Tensor],
        batches: Iterable[Batch],
        objectives: list[Objective],
        forward: Callable[[torch.Tensor], Outputs] | None = None,
    ) -> None:
        runner, settings, learnt = self._runner, self._recipe.training, self._learnt
        self._learnt = train(runner, parameters, batches, objectives, settings, learnt, forward)

    def _limited(self, importance: Array) -> Array:
        patients = self._data.patients[self._training]
        return limit_patients(importance, patients, self._policy.min_patients)

    def _alignment_term(self) -> Mmd | Confusion | None:
        settings, request, device = self._recipe.alignment, self._request, self._runner.device
        prevalence = request.briefing.prevalence
        if settings.uses("mmd"):
            features = self._runner.network.head.in_features
            seed = derive_seed(self._recipe.seed, "embedding")
            embed = Embedding(features, settings.bandwidths, seed, device)
            return Mmd(embed, settings.weight, request.site, request.embeddings, prevalence)
        random = np.random.default_rng(derive_seed(self._seed, "draws"))
        draws = comparable_draws(request.summaries, prevalence, request.briefing.class_mix, random)
        return Confusion(draws, device) if request.site in draws and len(draws) > 1 else None

    def _objectives(self) -> list[Objective]:
        recipe, alignment = self._recipe, self._recipe.alignment
        terms: list[Term] = [self._classification] if self._labelled or self._guesses else []
        pace = 1.0
        if recipe.model.segmentation:
            terms.append(Segmentation(recipe.training.segmentation_weight))
        if isinstance(self._alignment, Mmd):
            if not terms and recipe.training.optimiser == "adamw":
                pace = min(alignment.weight, 1)  # Adam would cancel the weight of a lone term.
            terms.append(self._alignment)
        terms += self._restraints(self._parameters)
        memories = [*self._learnt.optimisers, {}, {}]
        objectives = [Objective(terms, self._optimiser(self._parameters, pace, memories[0]))]
        if isinstance(self._alignment, Confusion):
            optimiser = self._optimiser(self._parameters, alignment.weight, memories[1])
            objectives.append(Objective([self._alignment], optimiser))
        return objectives

    def _restraints(self, parameters: dict[str, torch.Tensor]) -> list[Term]:
        """The terms that keep `parameters` from drifting towards this site."""
        terms: list[Term] = [self._scaffold] if self._request.control else []
        if weight := self._recipe.aggregation.proximal_weight:
            shared = {
                name: parameters[name] for name in parameters if name not in self._roles.local
            }
            terms.append(Proximal(weight, shared))
        return terms

    def _optimiser(
        self, parameters: dict[str, torch.Tensor], pace: float, memory: Tensors
    ) -> torch.optim.Optimizer:
        settings, scale = self._recipe.training, pace * self._request.learning_rate_scale
        parts = {
            "decoder.": settings.decoder_learning_rate,
            "head.": settings.head_learning_rate,
            "finder.encoder.": settings.finder_learning_rate,
            "finder.markers.": settings.finder_learning_rate * _MARKER_PACE,
        }
        rates = dict.fromkeys(parameters, scale * settings.learning_rate)
        for part, rate in parts.items():
            rates |= {name: scale * rate for name in parameters if name.startswith(part)}
        return make_optimiser(parameters, rates, settings, memory)

    def _importance(self) -> Array:
        if self._guesses:
            guesses = self._guesses.labels[self._training]
            return guess_importance(guesses, self._request.briefing.class_mix)
        if self._request.groups is None or not self._labelled:
            return np.ones(len(self._training))
        members = self._groups[self._training].tolist()
        return dro.film_importance(members, self._request.groups, self._learnt.group_scores)

    def _private_scores(self, losses: dict[str, LossSum]) -> dict[str, float]:
        """The unnormalised log weights of groups too small for the server to know of."""
        scores, settings, known = (
            dict(self._learnt.group_scores),
            self._recipe.dro,
            self._request.groups,
        )
        if settings and known:
            for group in losses.keys() - known.films.keys():
                steps = self._recipe.training.local_steps
                scores[group] = dro.ascend(
                    scores.get(group, 0), losses[group].mean, settings, steps
                )
        return dict(sorted(scores.items()))

    def _aligned(self, random: np.random.Generator) -> dict[str, Any]:
        """Statistics of the features as training sees them, for the others' next round."""
        recipe, data, policy = self._recipe, self._data, self._policy
        if not recipe.alignment.is_on:
            return {}
        rows = panel(data, policy, derive_seed(recipe.seed, self._request.site, "panel"))
        change = partial(augment, strength=recipe.training.augmentation, random=random)
        features = self._runner.standardised(self._runner.pooled(data.images, rows, change))
        labels, patients = data.labels[rows], data.patients[rows]
        report: dict[str, Any] = {}
        if isinstance(self._alignment, Mmd):
            embed = self._alignment.embed
            embedded = embed(embed.projection.new_tensor(features)).cpu().numpy()
            report["embeddings"] = mean_embeddings(embedded, labels, patients)
        else:
            report["summary"] = gaussian_summary(
                features, labels, patients, policy, directions=True
            )
        if self._alignment and self._alignment.values:
            total = float(torch.stack(self._alignment.values).mean()) * len(rows)
            report["alignment"] = LossSum(
                films=len(rows), patients=data.count_patients(rows), total=total
            )
        return report
