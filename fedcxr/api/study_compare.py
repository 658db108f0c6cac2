"""Comparing variants of a run with each other and with baselines."""

from pathlib import Path

from fedcxr.api.study import Study, conduct
from fedcxr.config.loading import Overrides
from fedcxr.config.study import Source, load_compare
from fedcxr.experiments.pooled import split_pooled


def study_compare(
    config: Source,
    *,
    out: str | Path,
    overrides: Overrides = (),
    resume: bool = False,
    ray_address: str | None = None,
    progress: bool = False,
) -> Study:
    """Run every variant and baseline for every seed, and test them on the same films."""
    plan = load_compare(config, overrides, split_pooled)
    return conduct(plan, out, resume=resume, ray_address=ray_address, progress=progress)
