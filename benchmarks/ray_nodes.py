"""A simulation over two Ray nodes on this machine, one of which is killed. All on loopback."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import fedcxr
from fedcxr.experiments.ray_cluster import ray_cluster


@contextmanager
def second_node() -> Iterator[Any]:
    """It has one CPU, and an image cache of its own."""
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    with tempfile.TemporaryDirectory() as home:
        # With this file in HOME, Ray does not ask cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "FEDCXR_CACHE": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",
        }
        settings = RayParams(
            gcs_address=ray.get_runtime_context().gcs_address,
            node_ip_address="127.0.0.1",
            num_cpus=1,
            object_store_memory=2**28,
            include_log_monitor=False,
            no_monitor=True,
        )
        with (
            mock.patch.dict(os.environ, environment),
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
            node = Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)
        try:
            for _ in range(600):
                if ray.available_resources().get("CPU") == 2:
                    break
                time.sleep(0.1)
            yield node
        finally:
            node.kill_all_processes(check_alive=False, allow_graceful=False)


def simulate_losing_a_node(config: Mapping[str, Any], out: Path, after_round: int) -> None:
    log, ended = out / "rounds.jsonl", threading.Event()

    def kill_in_time(node: Any) -> None:
        while not ended.wait(0.02):
            if log.exists() and log.read_text().count("\n") > after_round:
                node.kill_all_processes(check_alive=False, allow_graceful=False)
                return

    with ray_cluster(None, 1), second_node() as node:
        killer = threading.Thread(target=kill_in_time, args=(node,))
        killer.start()
        try:
            fedcxr.simulate(config, out=out, overrides={"simulation.workers": 2})
        finally:
            ended.set()
            killer.join()
