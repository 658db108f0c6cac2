"""Fitting a trained model to a hospital that took no part in the run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedcxr.config.data import DataSource
from fedcxr.config.loading import validate
from fedcxr.config.prevalence import LIKE_OTHERS, WHY_REQUIRED, class_shares, parse_prevalence
from fedcxr.errors import ConfigError, FedcxrError


def adapt(
    run: str | os.PathLike[str],
    data: str | Path,
    *,
    site: str,
    prevalence: str | Mapping[str, float] | None = None,
    replace: bool = False,
    **reading: Any,
) -> dict[str, float]:
    """Save a profile for `site` in the run, and return the prevalence that it rests on.

    With a `prevalence`, no label is read; without one, the films must have labels. `reading`
    takes a site's data keys. Nothing leaves this machine.
    """
    source = validate(DataSource, {"data": data, **reading}, Path.cwd(), "adapt")

    import numpy as np

    from fedcxr.bundle import Bundle, profile_path

    bundle, path = Bundle.load(Path(run)), profile_path(Path(run), site)
    if not 0 < len(site.strip()) <= 64:
        raise ConfigError("--site needs a name of 1 to 64 characters.")
    if not bundle.needs_profile:
        raise FedcxrError("This run has no site standardisation. Use `fedcxr predict` as it is.")
    if path.exists() and not replace:
        raise FedcxrError(f"{site} has a profile already. Choose another name, or add --replace.")
    stated = None
    try:
        if isinstance(parsed := parse_prevalence(prevalence), dict):
            stated = np.array(class_shares(parsed, bundle.task.classes))
        elif parsed == LIKE_OTHERS:
            stated = np.array(bundle.class_mix)
    except ValueError as error:
        raise ConfigError(f"--prevalence: {error}") from None

    from fedcxr_site.adaptation import adapt_to
    from fedcxr_site.data.survey import NoLabels

    try:
        profile = adapt_to(bundle, source, stated)
    except NoLabels:
        raise ConfigError(
            f"{data} has no labels, so --prevalence is required: {WHY_REQUIRED}. Write "
            f"--prevalence {LIKE_OTHERS} or --prevalence {bundle.task.classes[-1]}=0.05, "
            "or say where the labels are with --column label=HEADER."
        ) from None
    profile.save(path)
    return dict(zip(bundle.task.classes, profile.prevalence.tolist(), strict=True))
