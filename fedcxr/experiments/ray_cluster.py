"""Starting or joining Ray without contacting any address that the user did not name."""

import fedcxr.offline  # noqa: F401

# isort: split
import importlib
import logging
import os
import site
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from fedcxr.errors import FedcxrError
from fedcxr.files import cache_folder

_OBJECT_STORE_BYTES = 2**30
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def ray_cluster(address: str | None, workers: int, preload: str | None = None) -> Iterator[None]:
    """Connect for the duration: to `address`, to the caller's own Ray, or to a private one.

    While a private one comes up, its workers and this process import the module `preload`.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
    elif address:
        with _joined(address):
            yield
    else:
        with _private(workers, preload):
            yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray
    from ray._private.services import canonicalize_bootstrap_address_or_die

    try:
        if "://" not in address:
            # Ray itself would retry a dead address for many minutes.
            host, _, port = canonicalize_bootstrap_address_or_die(address).rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address=address, **_QUIET)
    except (OSError, ValueError) as error:
        raise FedcxrError(
            f"Could not join Ray at {address} ({error}). Give the HOST:PORT that "
            "`ray start --head` printed, or leave out --ray-address."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private(workers: int, preload: str | None) -> Iterator[None]:
    others = set(psutil.Process().children(recursive=True))
    # Ray puts sockets in here, and their paths must be short.
    short = "/tmp" if len(tempfile.gettempdir()) > 20 and os.name == "posix" else None
    with tempfile.TemporaryDirectory(
        prefix="fedcxr", dir=short, ignore_cleanup_errors=True
    ) as home:
        try:
            _start(Path(home), workers, preload)
            yield
        finally:
            _stop(others, home)


def _start(home: Path, workers: int, preload: str | None) -> None:
    # With this file in HOME, Ray does not ask cloud metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(home),
        "FEDCXR_CACHE": str(cache_folder()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Listen on loopback only, on Linux too.
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        "RAY_worker_niceness": "0",  # At Ray's 15, any other busy process starves the sites.
        "RAY_enable_metrics_collection": "0",
        "MALLOC_ARENA_MAX": "1",  # A worker has many threads before `reuse_freed_memory` runs.
    }
    if preload:
        environment |= {
            "RAY_enable_worker_prestart": "1",
            "RAY_preload_python_modules": preload,
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),  # Ray sets it only later.
        }
    callers = dict(os.environ)
    with mock.patch.dict(os.environ, environment):
        import ray
        from ray._private.node import Node

        def launch(node: Node, start: Callable[[Node], None] = Node.start_ray_processes) -> None:
            start(node)
            if preload:
                # Libraries look for their caches under HOME as they are imported.
                with mock.patch.dict(os.environ, callers, clear=True):
                    importlib.import_module(preload)

        with (
            # The variable above is read on import, which the caller may have done already.
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            # Even with no dashboard, this starts a process, slowly, only to report usage.
            mock.patch("ray._private.node.Node.start_api_server"),
            mock.patch("ray._private.node.Node.start_monitor"),
            mock.patch("ray._private.node.Node.start_log_monitor"),
            mock.patch.object(Node, "start_ray_processes", launch),
        ):
            ray.init(
                address="local",
                num_cpus=workers,
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=str(home),
                **_QUIET,
            )


def _stop(others: set[psutil.Process], home: str) -> None:
    """End Ray's processes at once. They hold nothing that is not already on disk."""
    ours = []
    for process in set(psutil.Process().children(recursive=True)) - others:
        with suppress(psutil.Error):
            if process.name().startswith("ray::") or home in " ".join(process.cmdline()):
                ours.append(process)
    try:
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()
    finally:
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
