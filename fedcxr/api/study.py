"""What the two studies share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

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

    from fedcxr.experiments.studies.compare import run_compare
    from fedcxr.experiments.studies.transfer import run_transfer

    path = Path(out).resolve()
    with stage_bars(shown=progress) as observe:
        options: dict[str, Any] = {"resume": resume, "ray_address": ray_address, "observe": observe}
        if isinstance(plan, TransferPlan):
            return Study(path, plan, run_transfer(plan, path, **options))
        return Study(path, plan, run_compare(plan, path, **options))
