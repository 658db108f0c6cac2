"""A site's part in one run: its answer to each of the server's steps."""

import hashlib
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedcxr.aggregates import FeatureSummary, Operating, Scores, Spread
from fedcxr.bundle import Bundle, Profile
from fedcxr.config.policy import Policy
from fedcxr.errors import FedcxrError
from fedcxr.methods.rounding import moved_by, rounded
from fedcxr.metrics.performance import Answers
from fedcxr.protocol import (
    Describe,
    Described,
    Finish,
    Finished,
    Join,
    Joined,
    Step,
    Train,
    Trained,
)
from fedcxr.randomness import derive_seed
from fedcxr.records import Array, Tensors
from fedcxr_site import profile
from fedcxr_site.baseline import UNLIMITED, LocalOnly
from fedcxr_site.data.dataset import NO_LABEL, SiteData, SplitName
from fedcxr_site.evidence import gather_evidence
from fedcxr_site.features import Features
from fedcxr_site.gate import PolicyError
from fedcxr_site.groups import group_names
from fedcxr_site.headcount import Headcount
from fedcxr_site.local_round import LocalRound
from fedcxr_site.scoring import answers_for, score_labels, score_masks
from fedcxr_site.state import Pending, SiteState
from fedcxr_site.summaries import gaussian_summary, in_large_classes, nuisance_spread
from fedcxr_site.workplace import Workplace

_STATE_FILE = "state.safetensors"
_SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


class StateError(FedcxrError):
    """The site's checkpoint does not fit the run or the data."""


class Participant:
    def __init__(
        self,
        join: Join,
        data: SiteData,
        policy: Policy,
        folder: Path,
        workplace: Workplace | None = None,
    ) -> None:
        self._workplace = workplace or Workplace()
        join, self._runner = self._workplace.admit(join)
        self.run = join.run
        self._join, self._recipe = join, join.recipe
        self._policy, self._state_file = policy, folder / _STATE_FILE
        self._labelled = join.labels == "train"
        # Labels and masks that only evaluate are out of reach of everything but the final scores.
        self._truth = self._data = data
        if join.labels == "evaluate-only":
            hidden = np.full_like(data.labels, NO_LABEL)
            self._data = replace(data, labels=hidden, has_mask=np.zeros_like(data.has_mask))
        self._training = data.rows("train")
        self._labels = self._data.labels[self._training]
        if (patients := data.count_patients(self._training)) < policy.min_patients:
            raise PolicyError(
                f"There are {patients} training patients, and `policy.min_patients` is "
                f"{policy.min_patients}. Add patients."
            )
        self._workplace.keep(self._state_file, self._recall())
        self._features = Features(self._runner, data, join.weights)
        self._nuisances: dict[bytes, Spread] = {}
        groups = np.full(len(data.labels), "")
        if self._recipe.dro and self._labelled:
            groups = group_names(data, self._recipe.dro, join.site, self._recipe.task.classes)
        self._headcount = Headcount(self._data, groups, policy.min_patients)

    def joined(self) -> Joined:
        data, counted = self._data, self._headcount
        rows = {split: counted.rows if split == "train" else data.rows(split) for split in _SPLITS}
        masked = counted.rows[data.has_mask[counted.rows]]
        return Joined(
            # Salted, so that it says nothing of the data outside this run.
            fingerprint=hashlib.sha256((self.run + self._data.fingerprint).encode()).hexdigest(),
            splits={split: counted.count(rows[split]) for split in _SPLITS if len(rows[split])},
            classes=counted.classes if self._labelled else {},
            groups=counted.groups if self._recipe.dro and self._labelled else {},
            masks=counted.count(masked) if len(masked) else None,
            left_out=dict(self._data.left_out),
        )

    def describe(self, request: Describe) -> Described:
        weights = self._prepare(request)
        reply = Described(summary=self._summary(request, weights) if request.features else None)
        if request.validation and (held_out := self._held_out(weights)):
            briefing = request.briefing
            reference = briefing.reference if self._recipe.site_standardisation else None
            bundle = Bundle.of(self._recipe, weights, briefing.class_mix, reference)
            fitting = self._fitting(bundle, self._state.tensors_after(request.after_round))
            reply = reply.replace(
                temperatures=fitting.temperature_losses(held_out),
                validation=self._validate(weights),
            )
        return reply

    def train(self, request: Train) -> Trained:
        digest = hashlib.sha256(request.to_bytes()).hexdigest()
        if self._state.pending and self._state.pending.request_digest == digest:
            return self._state.pending.reply
        started = time.perf_counter()
        weights = self._prepare(request)
        state = self._state
        validation = self._validate(weights)
        candidates = {request.after_round: state.learnt.tensors} | {
            number: tensors
            for number, tensors in state.candidates.items()
            if number == request.best_round
        }
        if not request.learning_rate_scale:
            self._save(state.replace(candidates=candidates))
            return Trained(validation=validation)

        whole = request.replace(weights=weights)
        local = LocalRound(
            self._runner, self._data, self._recipe, self._policy, whole, state.learnt
        )
        reply, learnt = local.run()
        assert reply.update is not None
        change = rounded(reply.update.change, request.moves)
        control = rounded(reply.update.control, request.moves)
        reply = reply.replace(update=reply.update.replace(change=change, control=control))
        learnt = learnt.replace(control=control)  # SCAFFOLD needs the one that the server has.
        reply = self._headcount.restate(reply)
        reply = reply.replace(validation=validation, seconds=time.perf_counter() - started)
        number = request.after_round + 1
        pending = Pending(round=number, request_digest=digest, reply=reply, learnt=learnt)
        self._save(state.replace(candidates=candidates, pending=pending))
        return reply

    def finish(self, request: Finish) -> tuple[Finished, Bundle, Profile]:
        self._prepare(request)
        runner, briefing, policy = self._runner, request.briefing, self._policy
        weights = self._received(request)
        bundle = Bundle.of(
            self._recipe, weights, briefing.class_mix, request.reference, request.calibration
        )
        # A labelled site keeps what it trained with; any other starts afresh, as in `adapt`.
        own = self._state.tensors_after(request.after_round) if self._labelled else {}
        if not self._labelled and bundle.batch_norm_per_site and request.after_round:
            runner.network.load(weights)
            own = profile.estimate_batch_norm(runner, self._data.images, self._training)
        fitted = self._profile(bundle, own, briefing.prevalence.get(request.site))
        reply = Finished(test=None, dice=score_masks(runner, self._truth, "test"))
        if request.calibration:
            operating = Operating(
                patients=self._headcount.total.patients,
                temperature=fitted.temperature,
                threshold=fitted.threshold,
            )
            reply = reply.replace(operating=operating)
        if self._join.labels == "none":
            return reply, bundle, fitted
        answers = self._test_answers(weights | fitted.tensors)
        if answers.count()["patients"] >= policy.min_patients:
            alone = self._answers_alone(bundle)
            evidence = gather_evidence(answers, alone, self._truth, self._recipe, fitted, policy)
            test, auroc = score_labels(answers, policy), evidence.overall.auroc
            if test and len(self._recipe.task.classes) > 2:
                # A mean over more classes than the evidence has would give away a withheld one.
                test = test.replace(auroc=auroc.value if auroc else None)
            reply = reply.replace(test=test, evidence=evidence)
        return reply, bundle, fitted

    def _summary(self, request: Describe, weights: Tensors) -> FeatureSummary | None:
        """Of raw features for the warm start; after it, of those that the classifier sees."""
        features = self._features.under(weights, "train")
        patients = self._data.patients[self._training]
        if not (raw := request.briefing.reference is None):
            features = self._runner.standardised(features)
        summary = gaussian_summary(features, self._labels, patients, self._policy, directions=raw)
        if summary and raw and (whole := self._nuisance(np.isin(self._labels, [*summary.classes]))):
            leading = whole.directions[: self._policy.directions_allowed(whole.patients)]
            summary = summary.replace(nuisance=whole.replace(directions=leading))
        return summary

    def _nuisance(self, kept: Array) -> Spread | None:
        """With every direction, of the `kept` training films under the run's first weights."""
        if self._recipe.nuisance_directions and kept.tobytes() not in self._nuisances:
            pooled = self._features.under(self._join.weights, "train")[kept]
            seed = derive_seed(self._recipe.seed, self._join.site, "nuisance")
            policy = UNLIMITED.model_copy(update={"min_patients": self._policy.min_patients})
            rows, random = self._training[kept], np.random.default_rng(seed)
            self._nuisances[kept.tobytes()] = nuisance_spread(
                self._runner, self._data, rows, pooled, policy, random
            )
        return self._nuisances.get(kept.tobytes())

    def _fitting(
        self, bundle: Bundle, own: Tensors, stated: Array | None = None
    ) -> profile.Fitting:
        pooled = self._features.under(bundle.weights | own, "train")
        return profile.Fitting(self._runner, bundle, pooled, self._labels, stated, own)

    def _profile(self, bundle: Bundle, own: Tensors, stated: Array | None = None) -> Profile:
        held_out = self._held_out(bundle.weights | own) if bundle.calibration else None
        return self._fitting(bundle, own, stated).profile(held_out)

    def _held_out(self, weights: Tensors) -> profile.HeldOut | None:
        """The validation films, unless what is fitted to them would describe too few patients."""
        data, rows = self._data, self._data.rows("validation")
        if not self._labelled or data.count_patients(rows) < self._policy.min_patients:
            return None
        pooled = self._features.under(weights, "validation")
        return profile.HeldOut(pooled, data.labels[rows], data.patients[rows])

    def _validate(self, weights: Tensors) -> Scores | None:
        if not self._labelled:
            return None
        pooled = self._features.under(weights, "validation")
        answers = answers_for(self._runner, pooled, self._data, "validation")
        return score_labels(answers, self._policy)

    def _test_answers(self, weights: Tensors) -> Answers:
        return answers_for(self._runner, self._features.under(weights, "test"), self._truth, "test")

    def _answers_alone(self, shared: Bundle) -> Answers | None:
        wanted = self._labelled and self._recipe.evaluation.local_baseline
        if not wanted or len(np.unique(self._labels)) < 2:
            return None
        alone = LocalOnly(self._join, self._runner, self._data, self._features)
        weights, reference = alone.fit(self._nuisance(np.ones(len(self._labels), bool)))
        calibration = shared.calibration and shared.calibration.replace(slope=1.0)
        bundle = shared.replace(weights=weights, reference=reference, calibration=calibration)
        fitted = self._profile(bundle, {"feature_mean": weights["feature_mean"]})
        return self._test_answers(weights | fitted.tensors)

    def _prepare(self, request: Step[Any]) -> Tensors:
        """Catch up with the server, and load the request's weights with this site's own."""
        state = self._state.commit(request.accepted_round)
        if state.accepted_round != request.accepted_round:
            raise StateError(
                f"The server last used this site's round {request.accepted_round}, but "
                f"{self._state_file} is at round {state.accepted_round}. "
                "Restore that file, or start a new run."
            )
        reference = request.briefing.reference
        needed = self._recipe.site_standardisation and (
            self._labelled or isinstance(request, Train)
        )
        if reference and needed and not state.standardisation:
            pooled = self._features.under(self._join.weights, "train")
            stated = request.briefing.prevalence.get(request.site)
            # Features are released both raw and in this frame, so it must hide no small class.
            kept = in_large_classes(self._labels, self._data.patients[self._training], self._policy)
            kept = kept if kept.any() else ~kept
            frame = profile.standardise(pooled[kept], self._labels[kept], stated, reference)
            state = state.replace(standardisation=frame)
        if state is not self._state:
            self._save(state)
        weights = self._received(request) | state.tensors_after(request.after_round)
        self._runner.network.load(weights)
        return weights

    def _received(self, request: Step[Any]) -> Tensors:
        return self._join.weights | request.weights | moved_by(self._join.weights, request.moves)

    @property
    def _state(self) -> SiteState:
        workplace, path = self._workplace, self._state_file
        return workplace.state(path) or workplace.keep(path, self._recall())

    def _recall(self) -> SiteState:
        path = self._state_file
        if not path.exists() or (state := SiteState.load(path)).run != self.run:
            return SiteState(run=self.run, fingerprint=self._data.fingerprint)
        if state.fingerprint != self._data.fingerprint:
            raise StateError(
                "The films, labels or splits have changed since this run began. "
                "Put them back as they were, or start a new run."
            )
        return state

    def _save(self, state: SiteState) -> None:
        state.save(self._state_file)
        self._workplace.keep(self._state_file, state)
