"""Measuring how models carry from one cohort to another."""

from pathlib import Path

from fedcxr.api.study import Study, conduct
from fedcxr.config.loading import Overrides
from fedcxr.config.study import Source, load_transfer
from fedcxr.experiments.pooled import split_pooled


def study_transfer(
    config: Source,
    *,
    out: str | Path,
    overrides: Overrides = (),
    resume: bool = False,
    ray_address: str | None = None,
    progress: bool = False,
) -> Study:
    """Train on each cohort and test on all, over seeds, folds, sizes and architectures."""
    plan = load_transfer(config, overrides, split_pooled)
    return conduct(plan, out, resume=resume, ray_address=ray_address, progress=progress)
