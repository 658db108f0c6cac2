"""A study on disk. Each job's result is a file written whole, so a kill loses no finished job."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from pydantic import BaseModel

from fedcxr.bundle import FORMAT_VERSION, Stored
from fedcxr.errors import FedcxrError
from fedcxr.files import inert, write_atomically
from fedcxr.locking import hold_folder
from fedcxr.records import Tensors, walk

SETTINGS_FILE = "settings.yaml"
_LOCK_FILE = ".fedcxr-study-lock"
_RESULTS = ("summary.csv", "checkpoint/*.safetensors", "**/server.safetensors")


class _Result(Stored):
    tensors: Tensors


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoint = path, path / "checkpoint"

    @property
    def has_begun(self) -> bool:
        """Whether anything has been computed. Until then there is nothing to lose."""
        return any(any(self.path.glob(pattern)) for pattern in _RESULTS)

    def has(self, job: str) -> bool:
        return self._file(job).exists()

    def result(self, job: str) -> Tensors:
        return _Result.load(self._file(job)).tensors

    def save_result(self, job: str, tensors: Tensors) -> None:
        _Result(tensors=tensors).save(self._file(job))

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        cells = table.copy()
        for column in table.select_dtypes(exclude=["number", "bool"]):
            cells[column] = table[column].fillna("").astype(str).map(inert)
        write_atomically(self.path / f"{name}.csv", cells.to_csv(index=False, float_format="%.6g"))

    def _file(self, job: str) -> Path:
        return self.checkpoint / f"{job}.safetensors"


@contextmanager
def open_study(
    path: Path, kind: str, plan: BaseModel, fingerprints: Mapping[str, str], *, resume: bool
) -> Iterator[StudyFolder]:
    """Hold a new study's folder, or with `resume` that of one with the same settings and data."""
    folder = StudyFolder(path)
    has_results = (path / SETTINGS_FILE).exists() and folder.has_begun
    if not (has_results or (path / _LOCK_FILE).exists()):
        if resume:
            raise FedcxrError(f"{path} holds no study. Check --out, or leave out --resume.")
        if path.exists() and any(path.iterdir()):
            raise FedcxrError(f"{path} is not empty, and holds no study. Choose another --out.")
    with hold_folder(path, _LOCK_FILE):
        settings = {"format_version": FORMAT_VERSION, "kind": kind, "films": dict(fingerprints)}
        settings |= plan.model_dump(mode="json")
        if folder.has_begun:
            if not resume:
                raise FedcxrError(
                    f"{path} holds a study. Continue it with --resume, or change --out."
                )
            _refuse_changes(path / SETTINGS_FILE, settings)
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        write_atomically(path / SETTINGS_FILE, text)
        yield folder


def _refuse_changes(file: Path, now: dict[str, Any]) -> None:
    try:
        began = dict(yaml.safe_load(file.read_bytes()))
    except (OSError, yaml.YAMLError, TypeError, ValueError):
        raise FedcxrError(f"{file} is missing or damaged. Restore it, or change --out.") from None
    old, new = _leaves(began), _leaves(now)
    # Every run repeats a shared setting, so each change is named once, where it is first found.
    # A setting that an older release lacked is at its default.
    changes = {
        (old[key], new.get(key)): key
        for key in reversed(old)
        if old[key] != new.get(key) and not key.endswith("simulation.workers")
    }
    settings = [
        f"`{key.removeprefix('shared.')}` was {was} and is now {value}"
        for (was, value), key in reversed(changes.items())
        if not key.startswith("films.")
    ]
    if settings:
        raise FedcxrError(
            f"Cannot resume with other settings: {'; '.join(settings[:3])}. "
            "Put them back, or start a new study."
        )
    if changes:
        site = next(iter(changes.values())).removeprefix("films.")
        raise FedcxrError(
            f"The films, labels or splits of {site} have changed since this study began. "
            "Put them back as they were, or start a new study."
        )


def _leaves(settings: dict[str, Any]) -> dict[str, str]:
    """Each value by its dotted key. What users name and order counts as a value too."""
    leaves = {}
    for key, value in walk(settings):
        if key in ("shared.sites", "architectures", "variants", "baselines"):
            leaves[key] = json.dumps(list(value), ensure_ascii=False)
        elif not isinstance(value, dict) or key.endswith((".prevalence", ".label_map", ".columns")):
            leaves[key] = json.dumps(value, ensure_ascii=False)
    return leaves
