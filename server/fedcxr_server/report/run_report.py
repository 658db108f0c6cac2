"""A finished run's report, from its summary.json."""

import json
from pathlib import Path

from fedcxr.errors import FedcxrError
from fedcxr.files import write_atomically
from fedcxr_server.report.axes import Axis
from fedcxr_server.report.blocks import Section
from fedcxr_server.report.charts import Estimate, Forest, Mark
from fedcxr_server.report.page import REPORT_FILE, render_page


def write_report(run: Path) -> None:
    if not (run / "summary.json").is_file():
        raise FedcxrError(f"{run} holds no summary.json. Give the folder of a finished run.")
    sites = json.loads((run / "summary.json").read_bytes())["sites"]
    rows = [Estimate(name, (site["test"] or {}).get("auroc")) for name, site in sites.items()]
    forest = Forest("Test AUROC", rows, Axis(high=1), [Mark(0.5, "chance")])
    write_atomically(run / REPORT_FILE, render_page("Run report", [Section("Sites", [forest])]))
