"""The installed command, on real Ray."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from benchmarks.ray_nodes import simulate_losing_a_node
from fedcxr.config.loading import load_config
from fedcxr.errors import FedcxrError
from fedcxr.experiments.ray_cluster import ray_cluster
from tests.runs import digest, profiles

LONG = {"rounds": 12, "aggregation.method": "scaffold"}


@pytest.fixture
def start(config, tmp_path):
    path, started = tmp_path / "config.yaml", []
    path.write_text(yaml.safe_dump(config))

    def launch(workers, *options):
        settings = [f"--set={key}={value}" for key, value in LONG.items()]
        command = [Path(sys.executable).with_name("fedcxr"), "simulate", path, *settings, *options]
        command += ["--out", tmp_path / "ray", f"--set=simulation.workers={workers}"]
        started.append(psutil.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0))
        return started[-1]

    yield launch
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def children_at(process, words):
    for line in process.stderr:
        if words in line:
            return process.children(recursive=True)
    pytest.fail(f"the run ended before {words!r}")


def assert_all_end(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 60
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not [process for process in processes if alive(process)]


def test_neither_workers_nor_kills_nor_ctrl_c_change_the_result(start, simulate, tmp_path):
    killed = start(2)
    family = children_at(killed, "round 2 of")
    for process in (killed, *family):
        for connection in process.net_connections("inet"):
            for host, _ in filter(None, (connection.laddr, connection.raddr)):
                assert ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback, process
    os.killpg(killed.pid, signal.SIGKILL)
    assert_all_end(family)

    interrupted = start(3, "--resume")
    family = children_at(interrupted, "round 6 of")
    os.killpg(interrupted.pid, signal.SIGINT)
    assert "Traceback" not in interrupted.communicate()[1]
    assert interrupted.returncode == 130
    assert_all_end(family)

    assert start(1, "--resume").wait() == 0
    alone = simulate(LONG)
    assert digest(tmp_path / "ray") == digest(alone)
    assert profiles(tmp_path / "ray") == profiles(alone)


def test_an_existing_cluster_is_joined_and_left_running(start, simulate, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with ray_cluster(None, 1):
        import ray

        run = start(2, "--ray-address", ray.get_runtime_context().gcs_address)
        assert children_at(run, "round 2 of") == []
        assert run.wait() == 0
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
    assert digest(tmp_path / "ray") == digest(simulate(LONG))


def test_losing_a_node_changes_nothing(config, simulate, tmp_path, caplog):
    config |= {"rounds": 8, "aggregation": {"method": "scaffold"}}
    simulate_losing_a_node(config, tmp_path / "ray", after_round=1)
    assert "Moving" in caplog.text and "to the other workers" in caplog.text
    alone = simulate()
    assert digest(tmp_path / "ray") == digest(alone)
    assert profiles(tmp_path / "ray") == profiles(alone)


def test_a_site_is_never_moved_to_a_worker_that_was_lost_with_its_own(config, tmp_path, caplog):
    with ray_cluster(None, 3):
        import ray

        from fedcxr.experiments.ray_grid import RayGrid

        grid = RayGrid(load_config(config), tmp_path, [["north"], ["south"], ["west"]], 1)
        north, south, west = grid._workers.values()
        for worker in (north, south):
            ray.get(worker.__ray_ready__.remote())
            ray.kill(worker)
            with pytest.raises(ray.exceptions.RayActorError):
                while ray.get(worker.__ray_ready__.remote()):
                    pass
        grid._move_sites_off(north)
        assert set(grid._workers.values()) == {west}
    assert "Moving north, south to the other workers" in caplog.text


def test_a_worker_that_ray_has_no_room_for_is_an_error(simulate, monkeypatch):
    class Holder:
        pass

    with ray_cluster(None, 1):
        from fedcxr.experiments import ray_workers

        holder = ray_workers.actor_class(Holder, 1).remote()
        ray_workers.Arrivals([holder]).check(wait=True)
        monkeypatch.setattr(ray_workers, "free_cpus", lambda: 1)  # The last was taken meanwhile.
        monkeypatch.setattr(ray_workers, "_START_SECONDS", 1)
        with pytest.raises(FedcxrError, match="no room for 1 of the workers"):
            simulate({"simulation.workers": 1})
