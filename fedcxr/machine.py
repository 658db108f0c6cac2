"""What this machine can do."""

import os


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decoding_threads() -> int:
    return min(cores(), 8)  # Each holds a full-size film in memory.
