"""Importing torch and timm, which every worker of every run waits for."""

import gc
import importlib
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fedcxr.config.model import COMPACT, Architecture


def import_torch(*, with_timm: bool) -> None:
    """Imports make many objects that last, so every collection would search them in vain."""
    if (library := "timm" if with_timm else "torch") in sys.modules:
        return
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module(library)
        gc.freeze()
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def importing_meanwhile(architecture: Architecture) -> Iterator[None]:
    """What a network needs is imported while the body, which must not import torch, runs."""
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(import_torch, with_timm=architecture.encoder != COMPACT)
        yield
    importing.result()
