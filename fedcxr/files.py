"""Where files are kept, and how they are written so that a crash never leaves half of one."""

import os
import tempfile
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("FEDCXR_CACHE") or platformdirs.user_cache_path("fedcxr")).resolve()


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` whole or not at all. The file is readable by its owner only."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def inert(text: str) -> str:
    """For a CSV cell: a spreadsheet would run one that starts like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
