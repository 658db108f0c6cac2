"""How long the server waits for real hospitals, and how many must answer."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from fedcxr.config.base import Settings

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*)", value.strip().casefold())
    if not match or match[2] not in _UNITS:
        raise ValueError("write a time such as 90s, 10m, 2h or 1d")
    return float(match[1]) * _UNITS[match[2]]


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]


class Patience(Settings):
    """A simulation ignores these, and a deployed run may change them on restarting."""

    quorum: Literal["all"] | int = "all"
    join_deadline: Seconds = 24 * 3600.0
    round_deadline: Seconds = 3600.0
    # Once the quorum has answered, a site unheard of for this long is not waited for.
    silence_deadline: Seconds = 300.0

    @field_validator("quorum", mode="before")
    @classmethod
    def _is_a_count(cls, quorum: Any) -> Any:
        text = str(quorum).strip().casefold()
        if text != "all" and not (text.isdecimal() and int(text) > 0):
            raise ValueError("write `all`, or the number of sites that must answer")
        return text

    def needed(self, asked: int) -> int:
        """How many of the sites that were asked something must answer."""
        return asked if self.quorum == "all" else min(self.quorum, asked)
