"""Fitting the shared model to one hospital."""

import numpy as np
import torch

from fedcxr.bundle import Bundle, Profile
from fedcxr.methods import standardisation
from fedcxr.methods.prevalence import prevalence_offset
from fedcxr.methods.standardisation import Reference
from fedcxr.models.roles import batch_norms, running_statistics
from fedcxr.records import Array, Tensors
from fedcxr_site.data.dataset import Pixels
from fedcxr_site.runner import Runner

_FILMS_A_BATCH = 32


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


def fit_profile(
    runner: Runner, bundle: Bundle, pooled: Array, labels: Array, stated: Array | None, own: Tensors
) -> Profile:
    """Complete the site's `own` tensors from its pooled features, and load them in the runner."""
    counts = stated if stated is not None else np.bincount(labels, minlength=len(bundle.class_mix))
    prevalence = counts / counts.sum()
    if bundle.reference:
        if "feature_mean" not in own:
            own = own | standardise(pooled, labels, stated, bundle.reference)
        runner.network.load(bundle.weights | own)
        logits = runner.logits(pooled)
        offset = (
            prevalence_offset(logits, prevalence)
            if stated is not None
            else _offset_among_seen(logits, prevalence)
        )
        own = own | {"logit_offset": offset.astype(np.float32)}
    runner.network.load(bundle.weights | own)
    return Profile(
        model_digest=bundle.digest(),
        tensors=own,
        prevalence=prevalence,
        prevalence_is_stated=stated is not None,
    )


def _offset_among_seen(logits: Array, prevalence: Array) -> Array:
    """Balances only the classes that a site has, so that it can still name one it never saw."""
    seen, offset = prevalence > 0, np.zeros_like(prevalence)
    offset[seen] = prevalence_offset(logits[:, seen], prevalence[seen])
    return np.asarray(np.where(seen, offset - prevalence @ offset, 0))
