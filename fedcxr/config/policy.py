"""What a site lets out."""

from pydantic import Field, field_validator

from fedcxr.config.base import Settings


class Policy(Settings):
    """Owned by the site; the server never sends one."""

    min_patients: int = Field(default=10, ge=2)
    # An AUROC over one case would give away that patient's rank.
    min_patients_per_scored_class: int = Field(default=3, ge=2)
    max_directions: int = Field(default=32, ge=0)
    patients_per_direction: int = Field(default=25, ge=1)
    feature_statistics: bool = True
    # A group's name holds its column's value. None allows any column.
    group_columns: tuple[str, ...] | None = None

    @field_validator("group_columns")
    @classmethod
    def _fold_case(cls, columns: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return columns and tuple(column.casefold() for column in columns)

    def directions_allowed(self, patients: int) -> int:
        """How many principal directions of their features these patients can hide behind."""
        return min(self.max_directions, patients // self.patients_per_direction)

    def allows_groups_by(self, column: str) -> bool:
        return self.group_columns is None or column in self.group_columns


class HospitalPolicy(Policy):
    """A real table may hold anything, so the columns that may form groups are always listed."""

    group_columns: tuple[str, ...] = ("sex", "age")
