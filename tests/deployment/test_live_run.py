"""One run of three hospitals, looked at while a round is open and again after its end."""

import json
import re
import stat
import subprocess
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from tests.deployment.harness import (
    DEPLOY,
    Deployment,
    accepts,
    command,
    eventually,
    free_port,
    program,
)
from tests.runs import digest, profiles, rounds


def get(port, path, **query):
    return httpx.get(f"http://127.0.0.1:{port}{path}", params=query, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def live(tmp_path_factory, config_for):
    """West holds round 3 open. South dials through a proxy."""
    methods = {"alignment": {"method": "mmd"}, "dro": {"groups": ["sex"]}}
    config = config_for("north", "south", "west", **methods)
    deployment = Deployment(tmp_path_factory.mktemp("live"), config)
    ports = {"server": free_port(), "site": free_port()}
    try:
        proxy, url = deployment.proxy()
        processes = [
            deployment.server("--metrics-port", ports["server"]),
            deployment.site("north", "--metrics-port", ports["site"]),
            deployment.site("south", HTTPS_PROXY=url),
            deployment.site("west", fault="hold", FAULT_ROUND="3"),
        ]
        deployment.await_fault()
        yield SimpleNamespace(**locals())
    finally:
        deployment.close()


def test_status_tells_a_slow_site_from_an_idle_one(live):
    def shown():
        status = command("server", "status", live.deployment.run).stdout
        return re.search(r"north +up, idle.*west +up, training", status, re.DOTALL) and status

    assert "2 of 3 rounds are complete. Quorum: 3 of 3" in eventually(shown)


def test_only_the_servers_port_and_the_metrics_listen(live):
    workers = [psutil.Process(p.pid) for p in live.processes] + [p.worker for p in live.processes]
    listening = {
        tuple(connection.laddr)
        for process in workers
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    ports = (live.deployment.port, *live.ports.values())
    assert listening == {("127.0.0.1", port) for port in ports}


def test_doctor_passes_through_the_proxy_and_names_a_wrong_password(live):
    kit = live.deployment.kit("south")
    healthy = command("site", "doctor", kit, HTTPS_PROXY=live.url)
    assert healthy.returncode == 0, healthy.stdout
    checks = ["name lookup", "proxy", "port", "TLS", "key", "clock", "version", "device", "data"]
    assert all(f"ok  {check}" in healthy.stdout for check in checks)
    refused = command("site", "doctor", kit, HTTPS_PROXY=live.url.replace("secret", "wrong"))
    assert refused.returncode == 1
    assert re.search("FIX proxy .*password", refused.stdout)
    assert "secret" not in healthy.stdout and "wrong" not in refused.stdout


@pytest.mark.parametrize("side", ["server", "site"])
def test_promtool_accepts_the_metrics(live, side):
    text = get(live.ports[side], "/metrics").text
    assert all(line.startswith(("#", "fedcxr_")) for line in text.splitlines())
    assert "fedcxr_site_training_steps_total" in text
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_prometheus_answers_every_dashboard_query_and_alerts_on_nothing(live):
    folder, port = live.deployment.folder, free_port()
    settings = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(DEPLOY / "prometheus" / f) for f in settings["rule_files"]]
    for job in settings["scrape_configs"]:
        side = job["job_name"].removeprefix("fedcxr-")
        job["static_configs"] = [{"targets": [f"127.0.0.1:{live.ports[side]}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    live.deployment.spawn(
        "prometheus",
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    )
    eventually(lambda: accepts(port) and get(port, "/-/ready").is_success, "Prometheus")

    def query(expression):
        answer = get(port, "/api/v1/query", query=expression).json()["data"]["result"]
        return [series["value"][1] for series in answer]

    eventually(lambda: query("count_over_time(fedcxr_rounds_completed[5m]) > 3"), "scrapes")
    eventually(lambda: query("fedcxr_local_connected") == ["1"], "the site's scrape")
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(expressions) > 15
    assert [e for e in expressions if query(e) in ([], ["NaN"])] == []
    assert query("fedcxr_rounds_completed") == ["2"]
    assert query("sum(fedcxr_dro_group_weight) > 0.999")
    assert query('fedcxr_site_activity{job="fedcxr-server", site="west", activity="training"}')
    assert query('ALERTS{alertstate="firing", alertname!="FedcxrDiskFilling"}') == []

    rules = (DEPLOY / "prometheus/alerts.yml").read_text()
    assert [name for name in set(re.findall(r"fedcxr_\w+", rules)) if not query(name)] == []


@pytest.fixture(scope="module")
def ended(live):
    live.deployment.release()
    for process in live.processes:
        process.ends()
    return live.deployment


class TestAfterTheEnd:
    def test_the_model_and_profiles_are_the_simulations(self, live, ended):
        simulated = ended.simulated()
        assert digest(ended.run) == digest(simulated)
        assert ended.summary() == simulated.summary
        assert all(len(line["contributors"]) == 3 for line in rounds(ended.run)[1:])
        assert f"CONNECT 127.0.0.1:{ended.port}" in live.proxy.log
        assert not (ended.run / "profiles").exists()
        own = profiles(ended.kit("south") / "runs/latest")
        assert own == {"south.safetensors": profiles(simulated)["south.safetensors"]}

    def test_a_site_predicts_with_what_it_was_left(self, ended, tmp_path):
        films, out = ended.config["sites"]["south"]["data"], tmp_path / "p.csv"
        done = command("predict", ended.kit("south") / "runs/latest", films, "--out", out)
        assert "profile of south" in done.stderr
        assert len(out.read_text().splitlines()) == 111

    def test_the_audit_lists_every_release(self, ended):
        kit = ended.kit("north")
        lines = command("site", "audit", kit, "--json").stdout.splitlines()
        kinds = [json.loads(line)["kind"] for line in lines]
        assert kinds == ["Joined", "Described", *["Trained"] * 4, "Described", "Finished"]
        assert "splits.train 84" in command("site", "audit", kit).stdout
        assert stat.S_IMODE(kit.stat().st_mode) == 0o700

    def test_starting_a_finished_run_again_changes_nothing(self, ended):
        before = ended.summary()
        ended.server().ends()
        assert ended.summary() == before
        assert "has finished" in command("server", "status", ended.run).stdout
