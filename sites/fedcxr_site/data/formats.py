"""All that differs between reading X-ray films and CT scans."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedcxr.config.data import DataSource
from fedcxr.config.model import Volume
from fedcxr_site.data.cache import Cache, file_stamp, persistent_cache, temporary_cache
from fedcxr_site.data.decoding import Decoded, decode_film
from fedcxr_site.data.scan_files import find_scans, scan_stamp
from fedcxr_site.data.volumes import decode_scan
from fedcxr_site.data.walking import walk

_MAX_SCANS_AT_ONCE = 4  # Each is held whole in memory.


@dataclass(frozen=True)
class Format:
    kind: str  # names the cache
    shape: tuple[int, ...]
    threads: int
    decode: Callable[..., Decoded]  # a Decoder that also takes `identify`
    stamp: Callable[[Path], str]
    find: Callable[[Path], Iterator[tuple[str, Path]]]

    def persistent_cache(self) -> AbstractContextManager[Cache]:
        return persistent_cache(self.kind, self.decode, self.shape, self.threads, self.stamp)

    def temporary_cache(self) -> AbstractContextManager[Cache]:
        """For prediction, which looks for no duplicates."""
        decode = partial(self.decode, identify=False)
        return temporary_cache(decode, self.shape, self.threads, self.stamp)


def format_for(source: DataSource, size: int, volume: Volume | None, threads: int) -> Format:
    if volume is None:
        return Format("films", (size, size), threads, decode_film, file_stamp, walk)
    choices = ascii((volume.window_level, volume.window_width, source.series))
    return Format(
        f"scans-{hashlib.sha256(choices.encode()).hexdigest()[:8]}",
        (volume.depth, size, size),
        min(threads, _MAX_SCANS_AT_ONCE),
        partial(decode_scan, volume=volume, series=source.series),
        scan_stamp,
        find_scans,
    )
