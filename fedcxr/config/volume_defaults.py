"""Defaults for CT. They come before all others, so that none made for X-rays applies."""

from collections.abc import Iterator
from typing import Any

from fedcxr.config.run import Config
from fedcxr.errors import ConfigError


def volume_defaults(config: Config) -> Iterator[tuple[str, Any]]:
    if config.task.modality != "ct":
        return
    yield "model.volume", {}
    if config.model.volume is None:
        raise ConfigError("`model.volume` is empty. Give it keys such as `depth`, or take it out.")
    yield "model.encoder", "mobilevit_xxs"
    yield "model.pooling", "average"  # The zones are those of a frontal film.
    yield "model.pooled_stages", 1  # The SliceTransformer grows with the square of its width.
    yield "training.batch_size", 8
    yield "opacities", None
