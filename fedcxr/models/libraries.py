"""Importing torch and timm, which every worker of every run waits for."""

import gc
import importlib
import sys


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
