"""A run's model as one ONNX file."""

import os
from pathlib import Path

from fedcxr.errors import FedcxrError


def export(
    run: str | os.PathLike[str], *, site: str | None = None, out: str | Path | None = None
) -> Path:
    raise FedcxrError("Export is not available in this version.")
