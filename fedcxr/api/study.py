"""What the two studies share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

from fedcxr.config.run import Config
from fedcxr.config.study import ComparePlan, TransferPlan

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Study:
    """A finished study. `tables` holds each of its CSV files, by name."""

    path: Path
    plan: TransferPlan | ComparePlan = field(repr=False)
    tables: "dict[str, pd.DataFrame]" = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


def conduct(
    plan: TransferPlan | ComparePlan,
    out: str | Path,
    *,
    resume: bool,
    ray_address: str | None,
    progress: bool,
) -> Study:
    from fedcxr.api.progress import stage_bars
    from fedcxr.experiments.simulation import require_data

    require_data(plan.shared)
    path = Path(out).resolve()
    with _started_early(plan.shared, ray_address, resume), stage_bars(shown=progress) as observe:
        from fedcxr.experiments.studies.compare import run_compare
        from fedcxr.experiments.studies.transfer import run_transfer

        options: dict[str, Any] = {"resume": resume, "ray_address": ray_address, "observe": observe}
        if isinstance(plan, TransferPlan):
            return Study(path, plan, run_transfer(plan, path, **options))
        return Study(path, plan, run_compare(plan, path, **options))


@contextmanager
def _started_early(config: Config, ray_address: str | None, resume: bool) -> Iterator[None]:
    """Workers import torch while this process does. A resumed study may need none of them."""
    from huggingface_hub.constants import HF_HUB_CACHE

    from fedcxr.experiments.preload import warmed_up
    from fedcxr.experiments.studies.workbench import local_workers

    workers = 0 if resume else local_workers(config.simulation)
    with (
        # Read as timm is imported, and a private Ray's workers have another HOME.
        mock.patch.dict(os.environ, HF_HUB_CACHE=HF_HUB_CACHE),
        warmed_up(config.model, workers, ray_address),
    ):
        yield
