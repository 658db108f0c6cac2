"""What this machine can do."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decoding_threads() -> int:
    return min(cores(), 8)  # Each holds a full-size film in memory.


def reuse_freed_memory() -> None:
    """glibc would hand each film and feature map back to the system, and fault in new pages."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)  # Older releases refuse any more than this.
        libc.mallopt(_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_ARENA_MAX, 1)  # A thread's own heap ignores the trim threshold.
