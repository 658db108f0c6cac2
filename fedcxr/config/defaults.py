"""Defaults that depend on other settings. A value that the user gave always wins."""

from collections.abc import Iterator
from typing import Any

from fedcxr.config.model import COMPACT
from fedcxr.config.run import Config


def fitting_defaults(config: Config) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value), the most binding first."""
    if config.model.encoder == COMPACT:
        yield "model.weights", "none"
    if config.model.weights == "none":
        yield "rounds", 20
        yield "training.local_steps", 20
        yield "training.learning_rate", 1e-3
        yield "training.unfrozen", 1.0
        yield "training.batch_norm", "shared"
    if config.aggregation.method == "fedprox":
        yield "aggregation.proximal_weight", 0.01
    if config.aggregation.method == "fedadam":
        # FedAdam moves every weight by about this much, so it must be of a round's size.
        distance = config.training.learning_rate * config.training.local_steps
        yield "aggregation.server_learning_rate", distance / 3
