"""Keeping two processes out of one run's or study's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from fedcxr.errors import FedcxrError


@contextmanager
def hold_folder(path: Path, lock_file: str) -> Iterator[None]:
    """Makes the folder if need be, and refuses at once if another process holds it."""
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FedcxrError(f"Another process is running {path}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
