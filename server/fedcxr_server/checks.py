"""A reply is checked before any of it is used."""

import math
from collections.abc import Mapping

import numpy as np

from fedcxr.aggregates import (
    UNLABELLED,
    Evidence,
    FeatureMean,
    FeatureSummary,
    MeanEmbedding,
    Performance,
    Spread,
    Update,
)
from fedcxr.methods.aggregation import MAX_CHANGE
from fedcxr.protocol import Joined, Reply, Train, Trained
from fedcxr.records import Record, Tensors, walk
from fedcxr_server.state import Start


class BadReply(Exception):
    """Its text completes "site NAME ..."."""


def check_reply(reply: Reply, request: Record, start: Start) -> None:
    classes, features = start.weights["head.weight"].shape
    known = {UNLABELLED, *range(classes)}
    for path, part in walk(reply):
        if isinstance(part, float) and not math.isfinite(part):
            raise BadReply(f"sent a non-finite value for {path}")
        if isinstance(part, np.ndarray):
            if part.dtype != np.float32:
                raise BadReply(f"sent {path} as {part.dtype}, not float32")
            if not np.isfinite(part).all():
                raise BadReply(f"sent non-finite values in {path}")
        elif isinstance(part, Update) and isinstance(request, Train):
            _check_like(part.change, {name: start.weights[name] for name in start.shared})
            _check_like(part.control, request.control)
        elif isinstance(part, MeanEmbedding):
            _check_shape(path, part.mean.shape, (MeanEmbedding.SIZE,))
        elif isinstance(part, FeatureMean):
            _check_shape(path, part.mean.shape, (features,))
        elif isinstance(part, Spread):
            _check_shape(f"{path}.variance", part.variance.shape, (features,))
            _check_shape(f"{path}.directions", part.directions.shape[1:], (features,))
            if (part.variance < 0).any():
                raise BadReply(f"sent a negative {path}.variance")
        if isinstance(part, FeatureSummary | Joined) and not part.classes.keys() <= known:
            raise BadReply("described a class that the task does not have")
        if isinstance(part, Performance) and not part.classes.keys() <= set(range(classes)):
            raise BadReply("scored a class that the task does not have")
        if isinstance(part, Evidence):
            _check_curves(part, classes)
    if isinstance(reply, Joined) and UNLABELLED in reply.classes:
        raise BadReply("counted a class that the task does not have")
    if isinstance(reply, Joined) and "train" not in reply.splits:
        raise BadReply("has too few training patients for its policy")
    trains = isinstance(request, Train) and request.learning_rate_scale > 0
    if trains and isinstance(reply, Trained) and reply.update is None:
        raise BadReply("sent no update")


def _check_curves(evidence: Evidence, classes: int) -> None:
    for label, bins in evidence.curves.items():
        cases, films = sum(part.cases for part in bins), sum(part.films for part in bins)
        if label not in range(classes) or not 0 < cases < films:
            raise BadReply("sent an impossible curve")


def _check_like(tensors: Tensors, expected: Mapping[str, np.ndarray]) -> None:
    if missing := expected.keys() - tensors.keys():
        raise BadReply(f"left out the tensor {min(missing)}")
    if extra := tensors.keys() - expected.keys():
        raise BadReply(f"sent the unknown tensor {min(extra)!r:.100}")
    for name, array in tensors.items():
        _check_shape(name, array.shape, expected[name].shape)
        # A non-finite value is refused by its path, when the walk reaches it.
        if MAX_CHANGE < np.abs(array).max(initial=0) < math.inf:
            raise BadReply(f"sent values beyond {MAX_CHANGE:.0e} in {name}")


def _check_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise BadReply(f"sent {name} with shape {shape}, not {expected}")
