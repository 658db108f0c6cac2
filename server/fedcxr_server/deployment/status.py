"""status.json: who is doing what, for `fedcxr server status` and `stop`."""

import time
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from fedcxr.deployment.health import Health
from fedcxr.errors import FedcxrError
from fedcxr.files import write_atomically

_STATUS_FILE = "status.json"
_STALE_SECONDS = 15


class SiteStatus(BaseModel):
    up: bool
    last_seen: float | None
    awaited_since: float | None
    last_round: int  # the last in which its update was used
    health: Health | None
    trouble: str | None
    finished: bool

    def describe(self, now: float) -> str:
        if self.finished:
            return "finished"
        if not self.up:
            return "down" if self.last_seen else "not connected"
        if self.awaited_since is None:
            return "up, idle"
        activity = self.health.activity if self.health else "idle"
        between = "failing" if self.trouble else "exchanging messages"
        doing = between if activity == "idle" else activity
        return f"up, {doing}; awaited for {now - self.awaited_since:.0f} s"


class Status(BaseModel):
    written: float
    pid: int  # the supervisor's
    process_started: float
    phase: str
    rounds_completed: int
    rounds: int
    quorum: int
    sites: dict[str, SiteStatus]

    def save(self, run: Path) -> None:
        write_atomically(run / _STATUS_FILE, self.model_dump_json(indent=2))

    @classmethod
    def load(cls, run: Path) -> Self:
        try:
            return cls.model_validate_json((run / _STATUS_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            raise FedcxrError(
                f"No server has run in {run}. Give the --out of `fedcxr server start`."
            ) from None

    def process(self) -> psutil.Process | None:
        """The server, if it is alive. After a reboot its pid may be another program's."""
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.process_started) < 2
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.written < _STALE_SECONDS
