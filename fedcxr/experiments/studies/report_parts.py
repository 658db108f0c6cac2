"""From rows of a study's tables to the blocks of its page."""

from typing import Any

import numpy as np
import pandas as pd

from fedcxr_server.report.blocks import Cell
from fedcxr_server.report.charts import Estimate
from fedcxr_server.report.wording import figure, interval

Row = dict[Any, Any]
SIGNED = "+.3f"


def rows_of(table: pd.DataFrame, **equal: Any) -> list[Row]:
    kept = np.ones(len(table), bool)
    for column, value in equal.items():
        kept &= table[column].to_numpy() == value
    return table[kept].to_dict("records")


def row_of(table: pd.DataFrame, **equal: Any) -> Row:
    """Empty if there is none."""
    return next(iter(rows_of(table, **equal)), {})


def cell(row: Row, form: str = ".3f") -> Cell:
    return Cell(figure(row.get("estimate"), form), interval(row.get("low"), row.get("high"), form))


def in_words(row: Row, form: str = ".3f") -> str:
    shown = cell(row, form)
    return f"{shown.text} ({shown.detail})" if shown.detail else shown.text


def plotted(label: str, row: Row, **looks: Any) -> Estimate:
    return Estimate(label, row.get("estimate"), row.get("low"), row.get("high"), **looks)


def sign_of(row: Row) -> int:
    """1 or -1 if the whole interval lies on that side of 0."""
    return int(row.get("low", 0) > 0) - int(row.get("high", 0) < 0)
