"""What a site lets out."""

from pydantic import Field

from fedcxr.config.base import Settings


class Policy(Settings):
    """Owned by the site; the server never sends one."""

    min_patients: int = Field(default=10, ge=2)
    # An AUROC over one case would give away that patient's rank.
    min_patients_per_scored_class: int = Field(default=3, ge=2)
    max_directions: int = Field(default=32, ge=0)
    patients_per_direction: int = Field(default=25, ge=1)

    def directions_allowed(self, patients: int) -> int:
        """How many principal directions of their features these patients can hide behind."""
        return min(self.max_directions, patients // self.patients_per_direction)
