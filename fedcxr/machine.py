"""What this machine can do."""

import ctypes
import os
import platform

_KEPT_BYTES = 2**28
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decoding_threads() -> int:
    return min(cores(), 8)  # Each holds a full-size film in memory.


def reuse_freed_memory() -> None:
    """glibc would hand each film and feature map back to the system, and fault in new pages."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_TOP_PAD, _KEPT_BYTES // 4)  # Threads' heaps ignore the trim threshold.
