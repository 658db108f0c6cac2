"""How much memory something takes, in a process that has done nothing else."""

import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

MB = 1e6


def apart(measure: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB


def own_memory(process: psutil.Process | None = None) -> float:
    """Resident, less mapped files, which the system takes back when it needs to."""
    memory = (process or psutil.Process()).memory_info()
    return (memory.rss - memory.shared) / MB
