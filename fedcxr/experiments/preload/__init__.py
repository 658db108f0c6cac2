"""Importing torch takes longer than starting Ray, so both happen at once.

This package's modules are what a private Ray's workers import, before they are given a task.
"""

from contextlib import AbstractContextManager, nullcontext

from fedcxr.config.model import COMPACT, Architecture
from fedcxr.experiments.ray_cluster import ray_cluster
from fedcxr.models.libraries import import_torch


def warmed_up(
    architecture: Architecture, workers: int | None, ray_address: str | None
) -> AbstractContextManager[None]:
    with_timm = architecture.encoder != COMPACT
    if not workers:
        import_torch(with_timm=with_timm)
        return nullcontext()
    preload = f"{__name__}.{'with' if with_timm else 'without'}_timm"
    return ray_cluster(ray_address, workers, preload)
