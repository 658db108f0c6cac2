"""Decoded files, kept in one memory-mapped array so that each is decoded once.

Pixels are only ever appended, and reach the disk before the SQLite index names them. So a kill
loses at most one batch, a reader's map stays valid, and SQLite's lock is all that writers need.
"""

import hashlib
import json
import os
import sqlite3
import stat
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedcxr.errors import DataError
from fedcxr.files import cache_folder
from fedcxr_site.data.decoding import Decoded, Decoder, Header, Skipped
from fedcxr_site.data.problems import A_FOLDER, Reason, Unusable

FORMAT = 1  # Raise it whenever a decoder's output changes.
NO_SLOT = -1
_BATCH_BYTES = 16 * 2**20
_PATHS_A_QUERY = 500
_SCHEMA = """
CREATE TABLE IF NOT EXISTS slots (slot INTEGER PRIMARY KEY, digest BLOB UNIQUE);
CREATE TABLE IF NOT EXISTS files (
    path BLOB PRIMARY KEY, stamp, slot, digest, signature, header, reason, detail
);
"""

Stamp = Callable[[Path], str]
"""Text that changes whenever what is at a path does. Raises `Unusable`."""


class Reading(NamedTuple):
    """What came of one file: a slot in the cache, or the reason why there is none."""

    slot: int
    digest: bytes
    signature: bytes
    header: Header
    reason: Reason | None = None
    detail: str = ""


@dataclass(frozen=True)
class CachedPixels:
    stored: NDArray[np.uint8]
    slots: NDArray[np.int64]

    def __getitem__(self, rows: NDArray[np.int64], /) -> NDArray[np.uint8]:
        slots = self.slots[rows]
        if NO_SLOT not in slots:
            return np.asarray(self.stored[slots])
        pixels = np.zeros((len(slots), *self.stored.shape[1:]), dtype=np.uint8)
        pixels[slots != NO_SLOT] = self.stored[slots[slots != NO_SLOT]]
        return pixels


@dataclass(frozen=True)
class Cache:
    decode: Decoder
    shape: tuple[int, ...]
    threads: int
    index: sqlite3.Connection
    file: IO[bytes]
    stamp: Stamp
    is_kept: bool = True

    def read(self, paths: Sequence[Path]) -> list[Reading]:
        """One reading a path, decoding only the files that are new or have changed."""
        recalled = list(self._recall(paths))
        new = list({path: 0 for path, old in zip(paths, recalled, strict=True) if old is None})
        fresh: dict[Path, Reading] = {}
        step = max(self.threads, _BATCH_BYTES // prod(self.shape))
        with ThreadPoolExecutor(self.threads) as pool, warnings.catch_warnings(action="ignore"):
            for start in range(0, len(new), step):
                batch = new[start : start + step]
                # Another process may have got to these in the meantime.
                again = zip(batch, self._recall(batch), strict=True)
                fresh |= {path: reading for path, reading in again if reading}
                batch = [path for path in batch if path not in fresh]
                fresh |= self._store(batch, list(pool.map(self._decode, batch)))
        return [old or fresh[path] for path, old in zip(paths, recalled, strict=True)]

    def pixels(self, slots: Sequence[int]) -> CachedPixels:
        """The pixels in `slots`, and zeros for NO_SLOT. They outlive the open cache."""
        shape = (max(slots, default=NO_SLOT) + 1, *self.shape)
        stored: NDArray[np.uint8] = (
            np.memmap(self.file, np.uint8, "r", shape=shape)
            if shape[0]
            else np.zeros(shape, np.uint8)
        )
        return CachedPixels(stored, np.array(slots, dtype=np.int64))

    def _recall(self, paths: Sequence[Path]) -> Iterator[Reading | None]:
        """None for each file that has to be decoded."""
        for start in range(0, len(paths), _PATHS_A_QUERY):
            batch = paths[start : start + _PATHS_A_QUERY]
            keys = list(map(os.fsencode, batch))
            query = f"SELECT * FROM files WHERE path IN ({','.join('?' * len(keys))})"
            rows = {row[0]: row for row in self.index.execute(query, keys)}
            for path, key in zip(batch, keys, strict=True):
                try:
                    stamp = self.stamp(path)
                except Unusable as error:
                    yield _failed(error)
                    continue
                row = rows.get(key)
                yield _from_row(*row[2:]) if row and row[1] == stamp else None

    def _decode(self, path: Path) -> tuple[str, Decoded | Reading]:
        stamp = ""
        try:
            stamp = self.stamp(path)  # First, so that a change during decoding is noticed later.
            return stamp, self.decode(path, self.shape[-1])
        except Unusable as error:
            return stamp, _failed(error)

    def _store(
        self, paths: Sequence[Path], results: Sequence[tuple[str, Decoded | Reading]]
    ) -> dict[Path, Reading]:
        readings = {}
        with self.index:
            self.index.execute("BEGIN IMMEDIATE")
            for path, (stamp, result) in zip(paths, results, strict=True):
                if isinstance(result, Decoded):
                    slot = self._append(result)
                    result = Reading(slot, result.digest, result.signature, result.header)
                readings[path] = result
                # A fault may be the network's or the permissions', so it is tried again.
                if not (result.reason and result.reason.is_fault):
                    fields = *result[:3], json.dumps(result.header), *result[4:]
                    self.index.execute(
                        "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                        (os.fsencode(path), stamp, *fields),
                    )
            self.file.flush()
            if self.is_kept:
                os.fsync(self.file.fileno())
        return readings

    def _append(self, decoded: Decoded) -> int:
        """Equal images share a slot, so copied or touched files do not grow the cache."""
        # Not by `digest`: two formats of one scan have the same, and are resampled differently.
        key = hashlib.sha256(decoded.pixels.tobytes()).digest()[:16]
        known = self.index.execute("SELECT slot FROM slots WHERE digest = ?", (key,))
        if row := known.fetchone():
            return int(row[0])
        slot = _slots_used(self.index)
        self.index.execute("INSERT INTO slots VALUES (?, ?)", (slot, key))
        self.file.seek(slot * prod(self.shape))
        self.file.write(decoded.pixels.tobytes())
        return slot


def file_stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise Unusable(Reason.MISSING) from None
    except OSError as error:
        raise Unusable(Reason.UNREADABLE, error.strerror or "") from None
    if stat.S_ISDIR(status.st_mode):
        raise Unusable(Reason.UNREADABLE, A_FOLDER)
    if not stat.S_ISREG(status.st_mode):
        raise Unusable(Reason.UNREADABLE, "it is not a file")
    # Copying tools preserve the modification time, but cannot preserve the change time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextmanager
def persistent_cache(
    kind: str, decode: Decoder, shape: tuple[int, ...], threads: int, stamp: Stamp = file_stamp
) -> Iterator[Cache]:
    """The cache that all of this user's runs share for one `kind` of item and shape."""
    folder = cache_folder() / "images" / f"{kind}-{'x'.join(map(str, shape))}-v{FORMAT}"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    for name in ("pixels", "index"):
        (folder / name).touch(mode=0o600)
    remedy = "Free some space, or delete that folder and it will be rebuilt."
    try:
        with (
            (folder / "pixels").open("r+b") as file,
            closing(sqlite3.connect(folder / "index", timeout=600)) as index,
        ):
            index.executescript(_SCHEMA)
            if _slots_used(index) * prod(shape) > os.fstat(file.fileno()).st_size:
                raise DataError(f"The image cache {folder} is cut short. {remedy}")
            yield Cache(decode, shape, threads, index, file, stamp)
    except sqlite3.DatabaseError as error:
        raise DataError(f"The image cache {folder} cannot be used ({error}). {remedy}") from None


@contextmanager
def temporary_cache(
    decode: Decoder, shape: tuple[int, ...], threads: int, stamp: Stamp
) -> Iterator[Cache]:
    """Its file has no name, so nothing is left behind however the process ends."""
    with tempfile.TemporaryFile() as file, closing(sqlite3.connect(":memory:")) as index:
        index.executescript(_SCHEMA)
        yield Cache(decode, shape, threads, index, file, stamp, is_kept=False)


def _slots_used(index: sqlite3.Connection) -> int:
    return int(index.execute("SELECT coalesce(max(slot) + 1, 0) FROM slots").fetchone()[0])


def _from_row(
    slot: int, digest: bytes, signature: bytes, header: str, reason: str | None, detail: str
) -> Reading:
    fields = json.loads(header) if header != "{}" else {}
    return Reading(slot, digest, signature, fields, Reason(reason) if reason else None, detail)


def _failed(error: Unusable) -> Reading:
    header = error.header if isinstance(error, Skipped) else {}
    return Reading(NO_SLOT, b"", b"", header, error.reason, error.detail)
