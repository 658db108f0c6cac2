"""How the final model is calibrated and judged."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from fedcxr.config.base import Settings

HEALTHY_NAMES = {"normal", "healthy", "clear", "no finding", "negative", "control"}
TUBERCULOSIS_NAMES = {"tuberculosis", "tb"}


class Evaluation(Settings):
    local_baseline: bool = True
    calibration: bool = True
    groups: tuple[str, ...] = ("sex", "age")  # table columns, each scored apart
    healthy: str | None = None  # left out, the class with one of HEALTHY_NAMES
    sensitivity: float = Field(default=0.9, ge=0.5, lt=1)  # what `flagged` aims for

    @field_validator("groups")
    @classmethod
    def _fold_case(cls, groups: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(group.casefold() for group in groups))

    def healthy_class(self, classes: Sequence[str]) -> int | None:
        """The class that screening does not flag, if exactly one is known to be it."""
        names = {self.healthy.casefold()} if self.healthy else HEALTHY_NAMES
        found = [label for label, name in enumerate(classes) if name.casefold() in names]
        return found[0] if len(found) == 1 else None

    def positive_class(self, classes: Sequence[str]) -> int | None:
        """Of two classes, the one whose films are the cases."""
        return 1 - (self.healthy_class(classes) or 0) if len(classes) == 2 else None
