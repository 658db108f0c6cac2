"""A site's part in one run: its answer to each of the server's steps."""

import hashlib
import time
from pathlib import Path
from typing import Any

import numpy as np

from fedcxr.aggregates import Count, Scores
from fedcxr.bundle import Bundle, Profile
from fedcxr.config.policy import Policy
from fedcxr.errors import FedcxrError
from fedcxr.methods.prevalence import log_softmax
from fedcxr.methods.standardisation import summarise
from fedcxr.metrics.classification import score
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
from fedcxr.records import Array, Tensors
from fedcxr_site import profile
from fedcxr_site.data.dataset import SiteData, SplitName
from fedcxr_site.gate import PolicyError
from fedcxr_site.local_round import run_round
from fedcxr_site.runner import Runner
from fedcxr_site.state import Pending, SiteState

_STATE_FILE = "state.safetensors"
_SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")


class StateError(FedcxrError):
    """The site's checkpoint does not fit the run or the data."""


class Participant:
    def __init__(self, join: Join, data: SiteData, policy: Policy, folder: Path) -> None:
        self.run = join.run
        self._join, self._recipe = join, join.recipe
        self._data, self._policy, self._folder = data, policy, folder
        self._training = data.rows("train")
        self._labels = data.labels[self._training]
        if (patients := data.count_patients(self._training)) < policy.min_patients:
            raise PolicyError(
                f"There are {patients} training patients, and `policy.min_patients` is "
                f"{policy.min_patients}. Add patients."
            )
        self._state = self._recall()
        self._runner = Runner(self._recipe.model, len(self._recipe.task.classes))
        self._pooled_for: tuple[bytes, Array] | None = None

    def joined(self) -> Joined:
        counted = self._labels if self._join.labels == "train" else self._labels[:0]
        return Joined(
            # Salted, so that it says nothing of the data outside this run.
            fingerprint=hashlib.sha256((self.run + self._data.fingerprint).encode()).hexdigest(),
            splits={
                split: self._count(rows) for split in _SPLITS if len(rows := self._data.rows(split))
            },
            classes={
                label: self._count(self._training[self._labels == label])
                for label in np.unique(counted).tolist()
            },
            left_out=dict(self._data.left_out),
        )

    def describe(self, request: Describe) -> Described:
        """Raw features for the warm start; after it, those that the classifier sees."""
        features = self._training_features(self._prepare(request))
        patients = self._data.patients[self._training]
        # The gate would withhold the whole summary for one small class, so leave those out.
        large = [
            label
            for label in np.unique(self._labels)
            if len(np.unique(patients[self._labels == label])) >= self._policy.min_patients
        ]
        if not large:
            return Described(summary=None)
        kept = np.isin(self._labels, large)
        rank = self._policy.directions_allowed(len(np.unique(patients[kept])))
        if request.briefing.reference is not None:
            features, rank = self._runner.standardised(features), 0
        return Described(
            summary=summarise(features[kept], self._labels[kept], patients[kept], rank)
        )

    def train(self, request: Train) -> Trained:
        digest = hashlib.sha256(request.to_bytes()).hexdigest()
        if self._state.pending and self._state.pending.request_digest == digest:
            return self._state.pending.reply
        started = time.perf_counter()
        self._prepare(request)
        state = self._state
        validation = self._score("validation")
        candidates = {request.after_round: state.learnt.tensors} | {
            number: tensors
            for number, tensors in state.candidates.items()
            if number == request.best_round
        }
        if not request.learning_rate_scale:
            self._save(state.replace(candidates=candidates))
            return Trained(validation=validation)

        result = run_round(self._runner, self._data, self._recipe, request, state.learnt)
        reply = result.reply.replace(validation=validation, seconds=time.perf_counter() - started)
        pending = Pending(
            round=request.after_round + 1, request_digest=digest, reply=reply, learnt=result.learnt
        )
        self._save(state.replace(candidates=candidates, pending=pending))
        return reply

    def finish(self, request: Finish) -> tuple[Finished, Bundle, Profile]:
        weights = self._prepare(request)
        own = self._state.tensors_after(request.after_round)
        prevalence = np.bincount(self._labels, minlength=len(self._recipe.task.classes))
        prevalence = prevalence / prevalence.sum()
        if self._recipe.site_standardisation:
            logits = self._runner.logits(self._training_features(weights))
            own |= profile.fit_offset(logits, prevalence, stated=False)
            self._runner.network.load(weights | own)
        bundle = Bundle.of(self._recipe, self._join.weights | request.weights, request.reference)
        fitted = Profile(
            model_digest=bundle.digest(),
            tensors=own,
            prevalence=prevalence,
            prevalence_is_stated=False,
        )
        return Finished(test=self._score("test")), bundle, fitted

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
        if reference and self._recipe.site_standardisation and not state.standardisation:
            pooled = self._training_features(self._join.weights)
            frame = profile.standardise_labelled(pooled, self._labels, reference)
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

    def _score(self, split: SplitName) -> Scores | None:
        rows = self._data.rows(split)
        if not len(rows):
            return None
        logits = self._runner.logits(self._runner.pooled(self._data.images, rows))
        return score(
            log_softmax(logits),
            self._data.labels[rows],
            self._data.patients[rows],
            self._policy.min_patients_per_scored_class,
        )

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
