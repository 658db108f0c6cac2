"""What a site and the server tell each other every few seconds. None of it concerns patients."""

from importlib.metadata import version
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

VERSION = version("fedcxr")
HEALTH_ROUTE = "/v1/fleet/site-health"
BEAT_SECONDS = 3
# Flower refuses a signature dated further from the server's clock than this.
MAX_CLOCK_LEAD, MAX_CLOCK_LAG = 5, 300

Activity = Literal["idle", "loading", "describing", "training", "finishing"]
Version = Annotated[str, Field(pattern=r"^[0-9A-Za-z.+!-]{1,40}$")]
Amount = Annotated[int, Field(ge=0, lt=2**63)]


class _Note(BaseModel):
    """Unknown keys are ignored, so that two releases can still tell that they differ."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    version: Version = VERSION


class Health(_Note):
    activity: Activity
    steps: Amount  # optimiser steps since the site's process started
    disk_free_bytes: Amount
    gpu_memory_bytes: Amount  # the peak


class Greeting(_Note):
    time: float
    refusal: Literal["key", "clock"] | None = None
    takes_part: bool = False  # whether the run's config lists this site
    finished: bool = False  # whether the server needs nothing more from it
