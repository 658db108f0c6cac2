"""What this machine can do."""

import ctypes
import os
import platform

# glibc would hand each film and feature map back to the system, and fault in new pages for the
# next. Each setting has a variable, which a new process reads, and a number in malloc.h.
_ALLOCATOR = (
    ("MALLOC_TRIM_THRESHOLD_", -1, 2**30),
    ("MALLOC_MMAP_THRESHOLD_", -3, 2**30),
    ("MALLOC_ARENA_MAX", -8, 1),  # A thread's own heap ignores the trim threshold.
)
REUSE_FREED_MEMORY = {variable: str(value) for variable, _, value in _ALLOCATOR}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decoding_threads() -> int:
    return min(cores(), 8)  # Each holds a full-size film in memory.


def reuse_freed_memory() -> None:
    """In this process. Those that it starts need REUSE_FREED_MEMORY in their environment."""
    if platform.libc_ver()[0] == "glibc":
        for _, number, value in _ALLOCATOR:
            ctypes.CDLL(None).mallopt(number, value)
