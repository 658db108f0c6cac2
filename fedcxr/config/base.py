"""What all settings share."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _choose_in_any_case(cls, value: Any, info: ValidationInfo) -> Any:
        """People write FedAvg and MMD."""
        is_choice = get_origin(cls.model_fields[str(info.field_name)].annotation) is Literal
        return value.strip().casefold() if is_choice and isinstance(value, str) else value


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return (folder / path.expanduser()).resolve()


LocalPath = Annotated[Path, AfterValidator(beside_config)]
"""A path relative to the file that names it."""
