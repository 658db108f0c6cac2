"""Where a site's films and labels are, and how they are read and split."""

from typing import Literal

from pydantic import Field

from fedcxr.config.base import LocalPath, Settings

LabelUse = Literal["train", "evaluate-only", "none"]


class DataSource(Settings):
    """Owned by the site: none of it is ever sent to, or set by, the server."""

    data: LocalPath | None = None
    columns: dict[str, str] = {}
    label_map: dict[str, str | None] = {}
    skip_faults: bool = False


class Split(Settings):
    """Shares of patients. Training gets the rest."""

    validation: float = Field(0.1, ge=0, le=0.5)
    test: float = Field(0.2, ge=0, le=0.5)
