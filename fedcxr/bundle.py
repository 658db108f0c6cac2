"""The stored model, and the profiles that fit it to single hospitals."""

import hashlib
import json
import re
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ConfigDict

from fedcxr.config.model import Architecture
from fedcxr.config.run import Recipe, Task
from fedcxr.errors import FedcxrError
from fedcxr.files import write_atomically
from fedcxr.methods.calibration import Calibration
from fedcxr.methods.standardisation import Reference
from fedcxr.records import Array, Record, Tensors, UnreadableRecord

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
_PROFILES = "profiles"
_REFERENCE = "reference."


def _check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise FedcxrError(f"{path} has format {version}, from a newer fedcxr. Upgrade fedcxr.")


class Stored(Record):
    """A record that is a file, and that later releases must still open."""

    format_version: int = FORMAT_VERSION

    def save(self, path: Path) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Self:
        content = path.read_bytes()
        try:
            _check_version(_Version.from_bytes(content).format_version, path)
            return cls.from_bytes(content)
        except UnreadableRecord:
            raise _damaged(path) from None


class _Version(Record):
    model_config = ConfigDict(extra="ignore")
    format_version: int


def _damaged(path: Path) -> FedcxrError:
    return FedcxrError(f"{path} is damaged, or is not fedcxr's. Restore it from a copy.")


class Bundle(Record):
    """Everything that prediction needs. The file is plain safetensors, with named weights."""

    task: Task
    architecture: Architecture
    class_mix: tuple[float, ...]  # of the labelled training films
    batch_norm_per_site: bool
    weights: Tensors
    reference: Reference | None  # what new sites standardise to, if sites do
    calibration: Calibration | None = None
    # The share of its films on whose guessed labels a site without any refits the classifier.
    refit_on: float | None = None

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        weights: Tensors,
        class_mix: Array,
        reference: Reference | None,
        calibration: Calibration | None = None,
    ) -> Self:
        guessing = recipe.self_training if recipe.model.finder and reference else None
        return cls(
            task=recipe.task,
            architecture=recipe.model,
            class_mix=class_mix.tolist(),
            batch_norm_per_site=recipe.training.batch_norm == "per-site",
            weights=weights,
            reference=reference,
            calibration=calibration,
            refit_on=guessing.confident if guessing else None,
        )

    @property
    def needs_profile(self) -> bool:
        return self.reference is not None or self.batch_norm_per_site

    def digest(self) -> str:
        """Binds a profile to these weights."""
        digest = hashlib.sha256()
        for name in sorted(self.weights):
            digest.update(name.encode() + self.weights[name].tobytes())
        return digest.hexdigest()

    def save(self, run: Path) -> None:
        about = self.model_dump(mode="json", exclude={"weights", "reference"})
        metadata = {"fedcxr": json.dumps({"format_version": FORMAT_VERSION} | about)}
        tensors = self.weights | {_REFERENCE + name: array for name, array in self.reference or ()}
        tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
        write_atomically(run / MODEL_FILE, safetensors.numpy.save(tensors, metadata))

    @classmethod
    def load(cls, run: Path) -> Self:
        path = run / MODEL_FILE
        if not path.is_file():
            raise FedcxrError(f"{run} holds no {MODEL_FILE}. Give the folder of a finished run.")
        try:
            with safetensors.safe_open(path, "np") as file:
                about = json.loads((file.metadata() or {})["fedcxr"])
            _check_version(about.pop("format_version"), path)
            weights = safetensors.numpy.load_file(path)
            parts = [name for name in weights if name.startswith(_REFERENCE)]
            reference = {name.removeprefix(_REFERENCE): weights.pop(name) for name in parts}
            return cls.model_validate(about | {"weights": weights, "reference": reference or None})
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise _damaged(path) from None


class Profile(Stored):
    """Tensors that replace the shared model's at one hospital."""

    model_digest: str
    tensors: Tensors
    prevalence: Array  # (classes,)
    prevalence_is_stated: bool  # rather than counted from labels
    # A film is flagged when 1 - p[healthy] is at least `threshold`. Both are set, or neither.
    healthy: int | None = None
    threshold: float | None = None
    temperature: float = 1.0  # already folded into the tensors


def file_name(site: str) -> str:
    """A site's name may hold anything, and must not climb out of a folder."""
    return re.sub(r"[^\w-]", lambda odd: "%" + odd[0].encode().hex("%").upper(), site)


def profile_path(run: Path, site: str) -> Path:
    return run / _PROFILES / f"{file_name(site)}.safetensors"


def profiled_sites(run: Path) -> list[str]:
    return sorted(unquote(path.stem) for path in (run / _PROFILES).glob("*.safetensors"))
