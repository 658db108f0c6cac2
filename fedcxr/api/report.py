"""A finished run's report and model card."""

import os
from pathlib import Path


def report(run: str | os.PathLike[str]) -> Path:
    """Write `report.html` and `model-card.md` in the run's folder, and return the report's path."""
    from fedcxr_server.report import write_report
    from fedcxr_server.report.page import REPORT_FILE

    write_report(Path(run))
    return Path(run, REPORT_FILE)
