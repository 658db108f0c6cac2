"""Whatever crashes, the run finishes, and where every site took part it is the simulation's."""

import os
import subprocess
import time
import uuid

import pytest

from tests.deployment.harness import command, eventually, program
from tests.runs import digest, rounds

BOTH = ["north", "west"]


def finish(*processes):
    for process in processes:
        process.ends()


def assert_undisturbed(deployment):
    assert [line["contributors"] for line in rounds(deployment.run)[1:]] == [BOTH] * 3
    assert digest(deployment.run) == digest(deployment.simulated())


def test_a_site_killed_mid_round_rejoins_with_its_state(deploy, config_for):
    deployment = deploy(config_for(*BOTH))
    server, north = deployment.server(), deployment.site("north")
    west = deployment.site("west", fault="hold")
    deployment.await_fault()
    west.worker.kill()
    finish(server, north, west)
    assert "Site west has restarted" in server.log
    assert_undisturbed(deployment)


def test_a_server_killed_or_stopped_mid_round_resumes(deploy, config_for):
    deployment = deploy(config_for(*BOTH))
    north, west = deployment.site("north"), deployment.site("west", fault="hold")
    north.says("Trying again")  # The sites are up before the server.
    server = deployment.server()
    deployment.await_fault()
    completed, warm = rounds(deployment.run), north.worker

    server.worker.kill()  # The supervisor starts another.
    eventually(lambda: server.log.count("Listening") == 2, "a restart")
    orphan = server.worker
    server.kill()  # The worker must not outlive it.
    eventually(lambda: not orphan.is_running() or orphan.status() == "zombie", "its end")

    server = deployment.server()
    eventually(lambda: deployment.status()["pid"] == server.pid, "a restart")
    assert command("server", "stop", deployment.run).returncode == 0
    server.ends()
    assert "not running" in command("server", "status", deployment.run).stdout

    server = deployment.server("--set", "federation.round_deadline=2h")
    assert north.worker == warm
    deployment.release()
    finish(server, north, west)
    assert rounds(deployment.run)[1]["site_seconds"] == completed[1]["site_seconds"]
    assert_undisturbed(deployment)


def test_a_site_that_sends_nan_is_left_out_of_that_round(deploy, config_for):
    deployment = deploy(config_for(*BOTH, federation={"quorum": 1}))
    finish(deployment.server(), deployment.site("north"), deployment.site("west", fault="nan"))
    _, first, second, third = rounds(deployment.run)
    assert [line["contributors"] for line in (first, second, third)] == [BOTH, ["north"], BOTH]
    assert second["absent"]["west"].startswith("sent non-finite values in update.change")


def test_a_sites_exception_stays_there_and_the_request_is_tried_again(deploy, config_for):
    deployment = deploy(config_for("west"))
    server, west = deployment.server(), deployment.site("west", fault="raise")
    server.ends()
    west.ends(tracebacks=1)
    assert "smith-john.dcm" in west.log
    assert "Site west failed" in server.log
    at_the_server = [path.read_bytes() for path in deployment.run.rglob("*") if path.is_file()]
    assert all(b"smith" not in content for content in [server.log.encode(), *at_the_server])


def test_a_site_that_starts_late_is_named_and_then_let_in(deploy, config_for):
    deployment = deploy(config_for(*BOTH, federation={"join_deadline": "20s"}))
    north = deployment.site("north", fault="hold")
    server = deployment.server("--set", "federation.join_deadline=1s")
    server.ends(1)
    assert "Site west has not connected" in server.log

    north.says("Trying again")
    server = deployment.server("--set", "federation.quorum=1")
    deployment.await_fault()
    west = deployment.site("west")
    server.says("Site west is up")
    deployment.release()
    finish(server, north, west)
    lines = rounds(deployment.run)[1:]
    assert [line["contributors"] for line in lines] == [["north"], ["north"], BOTH]
    assert lines[0]["absent"] == {"west": "has not joined"}
    assert deployment.summary()["sites"]["west"]["test"]["auroc"] is not None


def test_a_site_that_missed_the_end_finishes_later(deploy, config_for):
    deployment = deploy(config_for(*BOTH, federation={"quorum": 1, "silence_deadline": "20s"}))
    server, north = deployment.server(), deployment.site("north")
    west = deployment.site("west", fault="hold")
    deployment.await_fault()
    west.kill()
    finish(server, north)
    assert deployment.summary()["unfinished_sites"] == ["west"]
    assert "silent" in rounds(deployment.run)[2]["absent"]["west"]
    model = digest(deployment.run)

    finish(deployment.server(), deployment.site("west"))
    assert deployment.summary()["unfinished_sites"] == []
    assert deployment.summary()["sites"]["west"]["test"]["films"] == 20
    assert digest(deployment.kit("west") / "runs/latest") == digest(deployment.run) == model


def test_a_trial_leaves_the_sites_waiting_for_the_real_run(deploy, config_for):
    deployment = deploy(config_for("west"))
    west = deployment.site("west")
    deployment.server("--trial").ends()
    assert deployment.summary()["rounds"] == 1
    deployment.run = deployment.folder / "real"
    finish(deployment.server(), west)
    assert digest(deployment.kit("west") / "runs/latest") == digest(deployment.simulated())


@pytest.mark.slow
def test_a_full_disk_corrupts_nothing(deploy, config_for):
    deployment = deploy(config_for(*BOTH))
    disk = deployment.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        deployment.run = disk / "run"
        server, north = deployment.server(), deployment.site("north")
        west = deployment.site("west", fault="hold")
        deployment.await_fault()
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(2**25))
        deployment.release()
        server.says("Free some space")
        (disk / "filler").unlink()
        finish(server, north, west)
        assert_undisturbed(deployment)
    finally:
        deployment.close()
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def namespaces():
    """Two hosts of our own, joined by one cable and by nothing else."""
    ip, centre, hospital = program("ip"), *(f"fedcxr-{uuid.uuid4().hex[:8]}" for _ in "12")
    if os.geteuid() or subprocess.run([ip, "netns", "add", centre]).returncode:
        pytest.skip("cannot make network namespaces")
    try:
        for line in (
            f"netns add {hospital}",
            f"-n {centre} link add wire type veth peer name wire netns {hospital}",
            f"-n {centre} address add 192.0.2.1/24 dev wire",
            f"-n {hospital} address add 192.0.2.2/24 dev wire",
            f"-n {centre} link set lo up",
            f"-n {centre} link set wire up",
            f"-n {hospital} link set wire up",
        ):
            subprocess.run([ip, *line.split()], check=True)
        yield [ip, "netns", "exec", centre], [ip, "netns", "exec", hospital]
    finally:
        for name in (centre, hospital):
            subprocess.run([ip, "netns", "delete", name])


@pytest.mark.slow
def test_a_two_minute_partition_loses_nothing(namespaces, deploy, config_for):
    (centre, hospital), nft = namespaces, program("nft")
    deployment = deploy(config_for(*BOTH), host="192.0.2.1")
    server, north = deployment.server(within=centre), deployment.site("north", within=centre)
    west = deployment.site("west", fault="hold", within=hospital)
    deployment.await_fault()
    warm = west.worker
    rules = """table inet cut {
        chain in { type filter hook input priority 0; iifname wire drop; }
        chain out { type filter hook output priority 0; oifname wire drop; }
    }"""
    subprocess.run([*centre, nft, "-f", "-"], input=rules, text=True, check=True)
    deployment.release()  # Its reply goes into the void.
    time.sleep(120)
    assert not deployment.status()["sites"]["west"]["up"]
    assert west.worker == warm
    subprocess.run([*centre, nft, "delete table inet cut"], check=True)
    finish(server, north, west)
    assert_undisturbed(deployment)
