"""A site's part in one run: its answer to each of the server's steps."""

import hashlib
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedcxr.aggregates import Count
from fedcxr.bundle import Bundle, Profile
from fedcxr.config.policy import Policy
from fedcxr.errors import FedcxrError
from fedcxr.models.network import CLASSIFIER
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
from fedcxr_site.data.dataset import NO_LABEL, SiteData, SplitName
from fedcxr_site.gate import PolicyError
from fedcxr_site.groups import group_names
from fedcxr_site.local_round import LocalRound
from fedcxr_site.runner import Runner
from fedcxr_site.scoring import score_labels, score_masks
from fedcxr_site.state import Pending, SiteState
from fedcxr_site.summaries import gaussian_summary, in_large_classes, nuisance_spread

_STATE_FILE = "state.safetensors"
_SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


class StateError(FedcxrError):
    """The site's checkpoint does not fit the run or the data."""


class Participant:
    def __init__(self, join: Join, data: SiteData, policy: Policy, folder: Path) -> None:
        self.run = join.run
        self._join, self._recipe = join, join.recipe
        self._policy, self._folder = policy, folder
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
        self._state = self._recall()
        self._runner = Runner(self._recipe.model, len(self._recipe.task.classes))
        self._pooled_for: tuple[bytes, Array] | None = None

    def joined(self) -> Joined:
        data, dro, training = self._data, self._recipe.dro, self._training
        groups: dict[str, Count] = {}
        if dro and self._labelled:
            names = group_names(data, dro, self._join.site, self._recipe.task.classes)
            groups = self._count_by(names[training])
        masked = training[data.has_mask[training]]
        return Joined(
            # Salted, so that it says nothing of the data outside this run.
            fingerprint=hashlib.sha256((self.run + self._data.fingerprint).encode()).hexdigest(),
            splits={
                split: self._count(rows) for split in _SPLITS if len(rows := self._data.rows(split))
            },
            classes=self._count_by(self._labels) if self._labelled else {},
            groups=groups,
            masks=self._count(masked) if len(masked) else None,
            left_out=dict(self._data.left_out),
        )

    def describe(self, request: Describe) -> Described:
        """Raw features for the warm start; after it, those that the classifier sees."""
        features = self._training_features(self._prepare(request))
        patients = self._data.patients[self._training]
        if not (raw := request.briefing.reference is None):
            features = self._runner.standardised(features)
        summary = gaussian_summary(features, self._labels, patients, self._policy, directions=raw)
        if summary and raw and self._recipe.nuisance_directions:
            random = np.random.default_rng(derive_seed(self._recipe.seed, request.site, "nuisance"))
            kept = np.isin(self._labels, list(summary.classes))
            rows, pooled = self._training[kept], features[kept]
            nuisance = nuisance_spread(self._runner, self._data, rows, pooled, self._policy, random)
            summary = summary.replace(nuisance=nuisance)
        return Described(summary=summary)

    def train(self, request: Train) -> Trained:
        digest = hashlib.sha256(request.to_bytes()).hexdigest()
        if self._state.pending and self._state.pending.request_digest == digest:
            return self._state.pending.reply
        started = time.perf_counter()
        self._prepare(request)
        state = self._state
        validation = score_labels(self._runner, self._data, "validation", self._policy)
        candidates = {request.after_round: state.learnt.tensors} | {
            number: tensors
            for number, tensors in state.candidates.items()
            if number == request.best_round
        }
        if not request.learning_rate_scale:
            self._save(state.replace(candidates=candidates))
            return Trained(validation=validation)

        local = LocalRound(
            self._runner, self._data, self._recipe, self._policy, request, state.learnt
        )
        reply, learnt = local.run()
        reply = reply.replace(validation=validation, seconds=time.perf_counter() - started)
        number = request.after_round + 1
        pending = Pending(round=number, request_digest=digest, reply=reply, learnt=learnt)
        self._save(state.replace(candidates=candidates, pending=pending))
        return reply

    def finish(self, request: Finish) -> tuple[Finished, Bundle, Profile]:
        self._prepare(request)
        runner, briefing = self._runner, request.briefing
        weights = self._join.weights | request.weights
        bundle = Bundle.of(self._recipe, weights, briefing.class_mix, request.reference)
        # A labelled site keeps what it trained with; any other starts afresh, as in `adapt`.
        own = self._state.tensors_after(request.after_round) if self._labelled else {}
        if not self._labelled and bundle.batch_norm_per_site and request.after_round:
            runner.network.load(weights)
            own = profile.estimate_batch_norm(runner, self._data.images, self._training)
        pooled = self._training_features(weights | own) if bundle.reference else np.empty(0)
        stated = briefing.prevalence.get(request.site)
        fitted = profile.fit_profile(runner, bundle, pooled, self._labels, stated, own)
        test = score_labels(runner, self._truth, "test", self._policy)
        return Finished(test=test, dice=score_masks(runner, self._truth, "test")), bundle, fitted

    def _prepare(self, request: Step[Any]) -> Tensors:
        """Catch up with the server, and load the request's weights with this site's own."""
        state = self._state.commit(request.accepted_round)
        if state.accepted_round != request.accepted_round:
            raise StateError(
                f"The server last used this site's round {request.accepted_round}, but "
                f"{self._folder / _STATE_FILE} is at round {state.accepted_round}. "
                "Restore that file, or start a new run."
            )
        reference = request.briefing.reference
        needed = self._recipe.site_standardisation and (
            self._labelled or isinstance(request, Train)
        )
        if reference and needed and not state.standardisation:
            pooled = self._training_features(self._join.weights)
            stated = request.briefing.prevalence.get(request.site)
            # Features are released both raw and in this frame, so it must hide no small class.
            kept = in_large_classes(self._labels, self._data.patients[self._training], self._policy)
            kept = kept if kept.any() else ~kept
            frame = profile.standardise(pooled[kept], self._labels[kept], stated, reference)
            state = state.replace(standardisation=frame)
        if state is not self._state:
            self._save(state)
        weights = self._join.weights | request.weights | state.tensors_after(request.after_round)
        self._runner.network.load(weights)
        return weights

    def _training_features(self, weights: Tensors) -> Array:
        """Pooled features of the training films, kept until the encoder changes."""
        digest = hashlib.sha256()
        for name in sorted(weights):
            if name.partition(".")[0] not in CLASSIFIER:
                digest.update(weights[name].tobytes())
        if self._pooled_for is None or self._pooled_for[0] != digest.digest():
            self._runner.network.load(weights)
            pooled = self._runner.pooled(self._data.images, self._training)
            self._pooled_for = digest.digest(), pooled
        return self._pooled_for[1]

    def _count_by(self, keys: Array) -> dict[Any, Count]:
        return {key: self._count(self._training[keys == key]) for key in np.unique(keys).tolist()}

    def _count(self, rows: Array) -> Count:
        return Count(films=len(rows), patients=self._data.count_patients(rows))

    def _recall(self) -> SiteState:
        path = self._folder / _STATE_FILE
        if not path.exists() or (state := SiteState.load(path)).run != self.run:
            return SiteState(run=self.run, fingerprint=self._data.fingerprint)
        if state.fingerprint != self._data.fingerprint:
            raise StateError(
                "The films, labels or splits have changed since this run began. "
                "Put them back as they were, or start a new run."
            )
        return state

    def _save(self, state: SiteState) -> None:
        state.save(self._folder / _STATE_FILE)
        self._state = state
