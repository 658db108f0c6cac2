"""Importing torch and timm in about half the usual time, which every worker of every run pays."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

_COMPILER_UTILITIES = "torch._dynamo.utils"


def import_torch(*, with_timm: bool) -> None:
    """After this, a plain `import` of either costs nothing."""
    if "torch" not in sys.modules:
        with _no_collecting():
            import torch  # noqa: F401
    if with_timm and "timm" not in sys.modules:
        with _no_collecting(), _compiler_put_off():
            import timm  # noqa: F401


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Imports make many objects that last, so every collection would search them in vain."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def _compiler_put_off() -> Iterator[None]:
    """timm imports torchvision, which imports torch's compiler for two names that we never call.

    Here they import it when they are called.
    """
    import torch
    from torch._compile import _disable_dynamo

    if "torch._dynamo" in sys.modules:
        yield
        return

    def is_compile_supported(device_type: str) -> Any:
        return importlib.import_module(_COMPILER_UTILITIES).is_compile_supported(device_type)

    def from_the_real_one(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        withdraw()
        return getattr(importlib.import_module(_COMPILER_UTILITIES), name)

    def withdraw() -> None:
        if sys.modules.get(_COMPILER_UTILITIES) is stand_in:
            del sys.modules[_COMPILER_UTILITIES]

    stand_in = sys.modules[_COMPILER_UTILITIES] = ModuleType(_COMPILER_UTILITIES)
    vars(stand_in).update(is_compile_supported=is_compile_supported, __getattr__=from_the_real_one)
    try:
        with mock.patch.object(torch.compiler, "disable", _disable_dynamo):
            yield
    finally:
        withdraw()
