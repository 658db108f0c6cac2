"""One round at a site: the run's methods, composed into objectives, and what they report."""

from dataclasses import replace
from typing import Any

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
from fedcxr.methods.self_training import guess_importance, guess_labels
from fedcxr.methods.terms import FeatureRecorder, Term
from fedcxr.models.roles import assign_roles
from fedcxr.protocol import Train, Trained
from fedcxr.randomness import derive_seed
from fedcxr.records import Array
from fedcxr_site.batches import make_batches
from fedcxr_site.data.dataset import NO_LABEL, SiteData
from fedcxr_site.groups import group_names
from fedcxr_site.optimiser import make_optimiser, remember
from fedcxr_site.runner import Runner
from fedcxr_site.state import Learnt
from fedcxr_site.summaries import gaussian_summary, mean_embeddings
from fedcxr_site.trainer import Objective, train

_MAX_GUESSES = 2000


class LocalRound:
    """`data` holds only what may be trained on, and the runner holds the request's weights."""

    def __init__(
        self, runner: Runner, data: SiteData, recipe: Recipe, request: Train, learnt: Learnt
    ) -> None:
        self._runner, self._data, self._recipe = runner, data, recipe
        self._request, self._learnt = request, learnt
        self._seed = derive_seed(recipe.seed, request.site, request.after_round + 1)
        self._training = data.rows("train")
        self._labelled = request.site not in request.briefing.prevalence
        self._guessing = False
        if not self._labelled and recipe.self_trains_in(request.after_round + 1):
            self._data = self._with_guesses()
            self._guessing = bool((self._data.labels != NO_LABEL).any())
        self._roles = assign_roles(runner.network, recipe.training)
        self._parameters: dict[str, torch.Tensor] = {
            name: runner.network.get_parameter(name) for name in self._roles.trained
        }
        self._groups = np.full(len(data.labels), "")
        if recipe.dro and self._labelled:
            self._groups = group_names(data, recipe.dro, request.site, recipe.task.classes)

        torch.manual_seed(self._seed)  # for the discriminator and dropout
        self._classification = Classification(
            recipe.training, request.briefing.class_mix, runner.device
        )
        self._scaffold = Scaffold(request.control, learnt.control, runner.device)
        self._recorder = FeatureRecorder()
        self._alignment = self._alignment_term()

    def run(self, policy: Policy) -> tuple[Trained, Learnt]:
        objectives = self._objectives()
        random = np.random.default_rng(self._seed)
        batches = make_batches(self._runner, self._data, self._importance(), self._recipe, random)
        train(self._runner, self._parameters, batches, objectives, self._recipe.training)

        after, control = self._runner.network.tensors(), self._scaffold.control()
        losses = self._group_losses()
        update = Update(
            patients=self._data.count_patients(self._training),
            change={name: after[name] - self._request.weights[name] for name in self._roles.shared},
            control_change={n: control[n] - self._learnt.control.get(n, 0) for n in control},
        )
        reply = Trained(validation=None, update=update, losses=losses, **self._aligned(policy))
        learnt = Learnt(
            tensors={name: after[name] for name in self._roles.local},
            control=control,
            optimisers=[remember(step.optimiser, self._parameters) for step in objectives],
            group_scores=self._private_scores(losses),
        )
        return reply, learnt

    def _with_guesses(self) -> SiteData:
        assert self._recipe.self_training is not None
        # A round draws few films, so at a large site it guesses about a sample.
        random = np.random.default_rng(derive_seed(self._seed, "guesses"))
        rows = random.permutation(self._training)[:_MAX_GUESSES]
        logits = self._runner.logits(self._runner.pooled(self._data.images, rows))
        prevalence = self._request.briefing.prevalence[self._request.site]
        labels = self._data.labels.copy()
        labels[rows] = guess_labels(logits, prevalence, self._recipe.self_training.confident)
        return replace(self._data, labels=labels)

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
        terms: list[Term] = [self._classification] if self._labelled or self._guessing else []
        pace = 1.0
        if recipe.model.segmentation:
            terms.append(Segmentation(recipe.training.segmentation_weight))
        if alignment.is_on:
            terms.append(self._recorder)
        if isinstance(self._alignment, Mmd):
            terms.append(self._alignment)
            if terms[0] is self._recorder and recipe.training.optimiser == "adamw":
                pace = min(alignment.weight, 1)  # Adam would cancel the weight of a lone term.
        if self._request.control:
            terms.append(self._scaffold)
        if weight := recipe.aggregation.proximal_weight:
            shared = {name: self._parameters[name] for name in self._roles.shared_parameters}
            terms.append(Proximal(weight, shared))
        objectives = [Objective(terms, self._optimiser(0, pace))]
        if isinstance(self._alignment, Confusion):
            objectives.append(Objective([self._alignment], self._optimiser(1, alignment.weight)))
        return objectives

    def _optimiser(self, index: int, pace: float) -> torch.optim.Optimizer:
        settings, scale = self._recipe.training, pace * self._request.learning_rate_scale
        parts = {"decoder": settings.decoder_learning_rate, "head": settings.head_learning_rate}
        rates = {
            name: scale * parts.get(name.partition(".")[0], settings.learning_rate)
            for name in self._parameters
        }
        memory = dict(enumerate(self._learnt.optimisers)).get(index, {})
        return make_optimiser(self._parameters, rates, settings, memory)

    def _importance(self) -> Array:
        if self._guessing:
            guesses = self._data.labels[self._training]
            return guess_importance(guesses, self._request.briefing.class_mix)
        if self._request.groups is None or not self._labelled:
            return np.ones(len(self._training))
        members = self._groups[self._training].tolist()
        return dro.film_importance(members, self._request.groups, self._learnt.group_scores)

    def _group_losses(self) -> dict[str, LossSum]:
        """Without DRO the site is one group. No total goes with them: it would reveal the rest."""
        if not self._labelled:
            return {}
        rows, losses = self._classification.seen()
        groups = self._groups[rows]
        return {
            group: self._loss_sum(rows[groups == group], losses[groups == group])
            for group in np.unique(groups).tolist()
        }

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

    def _aligned(self, policy: Policy) -> dict[str, Any]:
        """Statistics of the features as they were trained on, for the others' next round."""
        if not self._recipe.alignment.is_on:
            return {}
        rows, features = self._recorder.seen()
        labels, patients = self._data.labels[rows], self._data.patients[rows]
        report: dict[str, Any] = {}
        if isinstance(self._alignment, Mmd):
            embedded = self._alignment.embed(features).cpu().numpy()
            report["embeddings"] = mean_embeddings(embedded, labels, patients)
        else:
            values = features.cpu().numpy()
            report["summary"] = gaussian_summary(values, labels, patients, policy, directions=True)
        if self._alignment and self._alignment.values:
            mean = float(torch.stack(self._alignment.values).mean())
            report["alignment"] = self._loss_sum(rows, np.full(len(rows), mean))
        return report

    def _loss_sum(self, rows: Array, losses: Array) -> LossSum:
        patients = self._data.count_patients(rows)
        return LossSum(films=len(rows), patients=patients, total=float(losses.sum()))
