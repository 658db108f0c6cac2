"""Where a site's films and labels are, and how they are read and split."""

import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedcxr.config.base import LocalPath, Settings

LabelUse = Literal["train", "evaluate-only", "none"]
MAX_PARTS = 200


class Part(Settings):
    """One simulated site's share of a pooled table: by a column's value, or dealt at random."""

    column: str | None = None
    value: str | None = None
    number: int | None = Field(default=None, ge=1)
    of: int | None = Field(default=None, ge=1, le=MAX_PARTS)
    seed: int = 0

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        by_column = self.column and self.value and not (self.number or self.of)
        dealt = self.number and self.number <= (self.of or 0) and not (self.column or self.value)
        if not (by_column or dealt):
            raise ValueError("write {column: centre, value: north}, or {number: 1, of: 3}")
        return self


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
    series: tuple[str, ...] = ()  # a CT series' number or a word of its description, best first
    skip_faults: bool = False
    part: Part | None = None

    @field_validator("series", mode="before")
    @classmethod
    def _one_or_several(cls, series: Any) -> Any:
        return [series] if isinstance(series, str | int) else series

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
