"""Fitting the shared model to one hospital."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from fedcxr.aggregates import TemperatureLosses
from fedcxr.bundle import Bundle, Profile
from fedcxr.methods import calibration, standardisation
from fedcxr.methods.prevalence import log_softmax, prevalence_offset
from fedcxr.methods.self_training import MAX_GUESSES, refit_classifier
from fedcxr.methods.standardisation import Reference
from fedcxr.models.roles import batch_norms, running_statistics
from fedcxr.records import Array, Tensors
from fedcxr_site.data.dataset import Pixels
from fedcxr_site.runner import Runner

_FILMS_A_BATCH = 32
_HEAD = ("head.weight", "head.bias")


@dataclass(frozen=True)
class HeldOut:
    """Labelled films that the model was not trained on."""

    pooled: Array
    labels: Array
    patients: Array


def standardise(
    pooled: Array, labels: Array, stated: Array | None, reference: Reference
) -> Tensors:
    """Class by class, or if a prevalence is `stated` against the reference mixed to match."""
    if stated is None:
        summary = standardisation.summarise(pooled, labels, np.arange(len(labels)), rank=0)
        mean, scale = standardisation.match_labelled(summary, reference)
    else:
        mean, scale = standardisation.match_unlabelled(pooled, reference, stated)
    return {"feature_mean": mean.astype(np.float32), "feature_scale": scale.astype(np.float32)}


def estimate_batch_norm(runner: Runner, images: Pixels, rows: Array) -> Tensors:
    """Per-site BatchNorm statistics for a site that trained none."""
    parts = np.array_split(rows, max(1, len(rows) // _FILMS_A_BATCH))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # Some encoders drop features while in training mode.
        batches = (runner.tensor(images, part) for part in parts)
        torch.optim.swa_utils.update_bn(batches, runner.network)
    tensors = runner.network.tensors()
    return {name: tensors[name] for name in running_statistics(batch_norms(runner.network))}


class Fitting:
    """The model at one hospital, before its temperature is chosen.

    `pooled` are the features of its training films, and `own` the tensors that it already has.
    """

    def __init__(
        self,
        runner: Runner,
        bundle: Bundle,
        pooled: Array,
        labels: Array,
        stated: Array | None,
        own: Tensors,
    ) -> None:
        self._runner, self._bundle, self._is_stated = runner, bundle, stated is not None
        classes = len(bundle.class_mix)
        counts = stated if stated is not None else np.bincount(labels, minlength=classes)
        self._prevalence = counts / counts.sum()
        if bundle.reference and "feature_mean" not in own:
            own = own | standardise(pooled, labels, stated, bundle.reference)
        self._own = own
        if stated is not None and bundle.refit_on:
            self._own = own | self._refitted(pooled, stated, bundle.refit_on)
        self._logits = self._logits_of(pooled)

    def temperature_losses(self, held_out: HeldOut) -> TemperatureLosses:
        tempered = self._tempering(self._logits_of(held_out.pooled))
        return calibration.temperature_losses(tempered, held_out.labels, held_out.patients)

    def profile(self, held_out: HeldOut | None = None) -> Profile:
        """It is left loaded in the runner."""
        bundle, own, federation = self._bundle, self._own, self._bundle.calibration
        temperature = float(f"{1 / self._slope(held_out):.2g}")
        slope, healthy, threshold = 1 / temperature, None, None
        if federation and (healthy := federation.healthy) is not None:
            risks = calibration.risk(self._tempering(self._logits)(slope), healthy)
            cases = np.empty(0)
            if held_out:
                logits = self._logits_of(held_out.pooled[held_out.labels != healthy])
                cases = calibration.risk(self._tempering(logits)(slope), healthy)
            threshold = calibration.operating_threshold(risks, cases, federation.sensitivity)
        if federation:
            own = own | {name: (bundle.weights | own)[name] * np.float32(slope) for name in _HEAD}
        if bundle.reference:
            own = own | {"logit_offset": self._offset(slope).astype(np.float32)}
        self._runner.network.load(bundle.weights | own)
        return Profile(
            model_digest=bundle.digest(),
            tensors=own,
            prevalence=self._prevalence,
            prevalence_is_stated=self._is_stated,
            healthy=healthy,
            threshold=threshold,
            temperature=temperature,
        )

    def _refitted(self, pooled: Array, stated: Array, confident: float) -> Tensors:
        some = pooled[:: math.ceil(len(pooled) / MAX_GUESSES)]
        logits, features = self._logits_of(some), self._runner.standardised(some)
        share, found = refit_classifier(features, logits, stated, confident)
        weight, bias = (share * self._bundle.weights[name] for name in _HEAD)
        return {"head.weight": (weight + found).astype(np.float32), "head.bias": bias}

    def _slope(self, held_out: HeldOut | None) -> float:
        if (federation := self._bundle.calibration) is None:
            return 1
        if self._is_stated:
            return calibration.unlabelled_slope(self._tempering(self._logits), federation)
        if held_out is None:
            return federation.slope
        return calibration.labelled_slope(self.temperature_losses(held_out), federation)

    def _logits_of(self, pooled: Array) -> Array:
        self._runner.network.load(self._bundle.weights | self._own)
        return self._runner.logits(pooled)

    def _tempering(self, logits: Array) -> calibration.Tempering:
        return lambda slope: log_softmax(slope * logits + self._offset(slope))

    def _offset(self, slope: float) -> Array:
        if self._bundle.reference is None:
            return np.zeros(len(self._prevalence))
        if self._is_stated:
            return prevalence_offset(slope * self._logits, self._prevalence)
        return _offset_among_seen(slope * self._logits, self._prevalence)


def _offset_among_seen(logits: Array, prevalence: Array) -> Array:
    """Balances only the classes that a site has, so that it can still name one it never saw."""
    seen, offset = prevalence > 0, np.zeros_like(prevalence)
    offset[seen] = prevalence_offset(logits[:, seen], prevalence[seen])
    return np.asarray(np.where(seen, offset - prevalence @ offset, 0))
