"""A run on disk. Every file in it is replaced whole, so a crash at any moment loses no round."""

import json
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedcxr.bundle import Bundle
from fedcxr.config.loading import dump_config, load_config
from fedcxr.config.run import Config
from fedcxr.errors import FedcxrError
from fedcxr.files import write_atomically
from fedcxr.locking import hold_folder
from fedcxr.records import walk
from fedcxr_server.state import Ending, ServerState, Start
from fedcxr_server.tally import Tally

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
SUMMARY_FILE = "summary.json"
_STATE_FILE = "checkpoint/server.safetensors"
_LOCK_FILE = ".fedcxr-lock"
# These do not change the result, so they may differ on resuming.
_FREE_SETTINGS = ("simulation.workers", "federation.")


class RunFolder:
    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        self._start_file = path / "checkpoint" / "start.safetensors"
        self._state_file = path / _STATE_FILE
        self._ending_file = path / "checkpoint" / "ending.safetensors"
        self._tally_file = path / "checkpoint" / "tally.safetensors"

    @property
    def has_begun(self) -> bool:
        """Whether the sites have joined. Until then there is nothing to lose."""
        return self._state_file.exists()

    def start(self) -> Start:
        if self.has_begun:
            return Start.load(self._start_file)
        from fedcxr_server.initial import build_start  # Only a new run needs torch here.

        start = build_start(self.config)
        if self.config.aggregation.compression:
            # The classifier is small, and magnifies any error in it.
            rounded = tuple(name for name in start.parameters if not name.startswith("head."))
            start = start.replace(rounded=rounded)
        start.save(self._start_file)
        return start

    def state(self) -> ServerState:
        if self.has_begun:
            return ServerState.load(self._state_file)
        return ServerState(run=uuid.uuid4().hex)

    def save(self, state: ServerState) -> None:
        state.save(self._state_file)
        lines = "".join(f"{line.model_dump_json()}\n" for line in state.log)
        write_atomically(self.path / "rounds.jsonl", lines)

    def ending(self) -> Ending | None:
        return Ending.load(self._ending_file) if self._ending_file.exists() else None

    def save_ending(self, ending: Ending) -> None:
        ending.save(self._ending_file)

    def tally(self) -> Tally:
        if self.has_begun and self._tally_file.exists():
            return Tally.load(self._tally_file)
        return Tally(complete=not self.has_begun)

    def save_tally(self, tally: Tally) -> None:
        tally.save(self._tally_file)

    def finish(self, bundle: Bundle, summary: dict[str, Any]) -> None:
        self.save(self.state())  # A crash may have left rounds.jsonl behind the checkpoint.
        bundle.save(self.path)
        write_atomically(self.path / SUMMARY_FILE, json.dumps(summary, indent=2) + "\n")
        try:
            from fedcxr_server.report import write_report

            write_report(self.path)
        except Exception as error:  # The run is complete without it.
            logger.warning("No report was written (%r). Try `fedcxr report %s`.", error, self.path)

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        path = self.path / SUMMARY_FILE
        return json.loads(path.read_bytes()) if path.exists() else None


@contextmanager
def open_run(path: Path, config: Config, *, resume: bool | None) -> Iterator[RunFolder]:
    """Hold a new run's folder, or with `resume` that of a run with the same settings.

    If `resume` is None, do whichever the folder calls for.
    """
    folder = RunFolder(path, config)
    if resume is None:
        resume = folder.has_begun
    # A run that failed before every site joined holds no result, and may be tried again.
    failed_at_once = (path / _LOCK_FILE).exists() and not folder.has_begun and not folder.summary()
    if path.exists() and any(path.iterdir()) and not failed_at_once:
        if not folder.has_begun:
            raise FedcxrError(
                f"{path} is not empty, and holds no checkpoint. Choose another --out."
            )
        if not resume:
            raise FedcxrError(f"{path} holds a run. Continue it with --resume, or change --out.")
    elif resume and not failed_at_once:
        raise FedcxrError(f"{path} holds no run to resume. Check --out, or leave out --resume.")

    with hold_folder(path, _LOCK_FILE):
        if folder.has_begun:
            _refuse_changes(load_config(path / CONFIG_FILE), config)
        write_atomically(path / CONFIG_FILE, dump_config(config))
        for draft in path.glob("checkpoint/.*"):  # left by a process that was killed mid-write
            draft.unlink()
        yield folder


def sites_of(path: Path) -> set[str]:
    """The sites of the run in `path`, or none if no run has begun there."""
    if not (path / CONFIG_FILE).exists() or not (path / _STATE_FILE).exists():
        return set()
    return set(load_config(path / CONFIG_FILE).sites)


def _refuse_changes(began: Config, now: Config) -> None:
    old, new = (
        {
            key: value
            for key, value in walk(config.model_dump(mode="json"))
            if not isinstance(value, dict | list)
        }
        for config in (began, now)
    )
    changes = [
        f"`{key}` was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key) and not key.startswith(_FREE_SETTINGS)
    ]
    if changes:
        raise FedcxrError(
            f"Cannot resume with other settings: {'; '.join(changes[:5])}. "
            "Put them back, or start a new run."
        )
