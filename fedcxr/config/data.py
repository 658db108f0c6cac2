"""Where a site's films and labels are, and how they are read and split."""

import re
from typing import Literal

from pydantic import Field, field_validator

from fedcxr.config.base import LocalPath, Settings

LabelUse = Literal["train", "evaluate-only", "none"]


class DataSource(Settings):
    """Owned by the site: none of it is ever sent to, or set by, the server."""

    data: LocalPath | None = None  # a table, or a folder of films
    images: LocalPath | None = None  # the folder in which a table's films are looked for
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    columns: dict[str, str] = Field(default_factory=dict)  # our name -> the table's header
    label_map: dict[str, str | None] = Field(default_factory=dict)  # finding -> class
    name_pattern: str | None = None  # such as "*_{label}.png"
    chest_body_parts: tuple[str, ...] = ()  # further DICOM body parts that mean a chest
    skip_faults: bool = False

    @field_validator("name_pattern")
    @classmethod
    def _has_fields(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            fields = re.findall(r"\{(.*?)\}", pattern)
            if not fields or len(set(fields) & {"label", "patient_id", "split"}) != len(fields):
                raise ValueError(
                    "use {label}, {patient_id} or {split}, each at most once, as in *_{label}.png"
                )
        return pattern

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("use the name of an encoding, such as cp1252 or utf-16") from None
        return encoding


class Split(Settings):
    """Shares of patients. Training gets the rest."""

    validation: float = Field(default=0.1, ge=0, le=0.5)
    test: float = Field(default=0.2, ge=0, le=0.5)
