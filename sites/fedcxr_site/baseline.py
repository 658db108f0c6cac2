"""The model that a site would have had alone: the run's recipe, in a federation of one.

Nothing of it leaves but its test scores, so no policy limits it, and its warm start uses the
whole covariance.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fedcxr.aggregates import Scores, Spread
from fedcxr.config.methods import Alignment
from fedcxr.config.policy import Policy
from fedcxr.methods import dro
from fedcxr.methods.aggregation import ServerMoments, server_step
from fedcxr.methods.selection import improves, learning_rate_scale, running_average
from fedcxr.methods.standardisation import Reference, summarise
from fedcxr.methods.warm_start import warm_start
from fedcxr.models.roles import assign_roles
from fedcxr.protocol import Briefing, Join, Train
from fedcxr.records import Tensors
from fedcxr_site import profile
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.features import Features
from fedcxr_site.groups import group_names
from fedcxr_site.local_round import LocalRound
from fedcxr_site.runner import Runner
from fedcxr_site.scoring import answers_for, score_labels
from fedcxr_site.state import Learnt

UNLIMITED = Policy(
    min_patients=2, min_patients_per_scored_class=2, max_directions=10**9, patients_per_direction=1
)
_NEVER = -30.0  # the logit of a class that the site has not seen


@dataclass(frozen=True)
class LocalOnly:
    join: Join
    runner: Runner
    data: SiteData
    features: Features

    def fit(self, nuisance: Spread | None) -> tuple[Tensors, Reference | None]:
        """The chosen weights, and the reference if the recipe standardises."""
        weights, reference = self._warm_start(nuisance)
        recipe = self.join.recipe
        return self._train(weights), reference if recipe.site_standardisation else None

    def _warm_start(self, nuisance: Spread | None) -> tuple[Tensors, Reference | None]:
        recipe, weights, rows = self.join.recipe, self.join.weights, self.data.rows("train")
        if not (recipe.warm_start or recipe.site_standardisation):
            return weights, None
        seen, labels = np.unique(self.data.labels[rows], return_inverse=True)
        pooled = self.features.under(weights, "train")
        summary = summarise(pooled, labels, self.data.patients[rows], rank=len(rows))
        summaries, per_site = [summary.replace(nuisance=nuisance)], recipe.site_standardisation
        fit = warm_start(summaries, len(seen), recipe.shrinkage, per_site=per_site)
        fitted = {"feature_mean": fit.feature_mean, "feature_scale": fit.feature_scale}
        if per_site:
            fitted = profile.standardise(pooled, labels, None, fit.reference)
        if recipe.warm_start:
            weight = weights["head.weight"].copy()
            bias = np.full_like(weights["head.bias"], _NEVER)
            weight[seen], bias[seen] = weight[seen] + fit.weight, fit.bias
            fitted |= {"head.weight": weight, "head.bias": bias}
        return weights | {k: array.astype(np.float32) for k, array in fitted.items()}, fit.reference

    def _train(self, weights: Tensors) -> Tensors:
        recipe = self.join.recipe.model_copy(update={"alignment": Alignment()})
        site, selection, rows = self.join.site, recipe.selection, self.data.rows("train")
        roles = assign_roles(self.runner.network, recipe.training)
        counts = np.bincount(self.data.labels[rows], minlength=len(recipe.task.classes)).clip(1)
        briefing = Briefing(class_mix=counts / counts.sum(), prevalence={})
        groups = None
        if recipe.dro:
            names = group_names(self.data, recipe.dro, site, recipe.task.classes)[rows]
            groups = dro.GroupWeights.uniform(Counter(sorted(names.tolist())))
        learnt, moments, average = Learnt(), ServerMoments(), Tensors()
        by_validation = selection.method in ("auroc", "loss")
        best, best_round, best_scores, stale = weights, 0, self._validate(weights), 0

        for finished in range(recipe.rounds):
            if by_validation and best_scores and finished - best_round >= selection.patience:
                break
            # As in a federation, a round's scores reach the schedule a round later.
            scale = learning_rate_scale(recipe, finished, stale - (finished > best_round))
            request = Train(
                run=self.join.run,
                site=site,
                after_round=finished,
                weights=weights,
                briefing=briefing,
                accepted_round=finished,
                best_round=best_round,
                learning_rate_scale=scale,
                groups=groups,
            )
            self.runner.network.load(weights)
            local = LocalRound(self.runner, self.data, recipe, UNLIMITED, request, learnt)
            reply, learnt = local.run()
            assert reply.update is not None
            weights, moments = server_step(
                weights | learnt.tensors,
                reply.update.change,
                moments,
                recipe.aggregation,
                parameters=roles.shared_parameters,
                schedule=scale,
            )
            if groups and recipe.dro:
                losses = {group: loss.mean for group, loss in reply.losses.items()}
                groups = dro.update(groups, losses, recipe.dro, recipe.training.local_steps)
            latest = {name: weights[name] for name in roles.shared}
            average = running_average(average, latest, finished + 1, recipe)
            scores = self._validate(weights)
            if best_scores and not improves(scores, best_scores, selection.method):
                stale += 1
            else:
                best, best_round, best_scores = weights, finished + 1, scores
        return best if by_validation else weights | average

    def _validate(self, weights: Tensors) -> dict[str, Scores]:
        recipe = self.join.recipe
        if recipe.selection.method in ("average", "last") and recipe.training.schedule != "plateau":
            return {}
        pooled = self.features.under(weights, "validation")
        scores = score_labels(answers_for(self.runner, pooled, self.data, "validation"), UNLIMITED)
        return {self.join.site: scores} if scores else {}
