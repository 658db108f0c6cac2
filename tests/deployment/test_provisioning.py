import stat
import subprocess
import sys

import pytest
import yaml

import fedcxr
from fedcxr import FedcxrError
from fedcxr.api.check import check_kit
from fedcxr.api.server import start_server
from fedcxr.api.site import make_site_key
from fedcxr.config.loading import load_config
from fedcxr.deployment.keys import read_private_key
from fedcxr_server.deployment.certificates import certified_hosts, read_certificate
from fedcxr_server.deployment.kit import ServerKit
from fedcxr_server.run_folder import open_run
from fedcxr_site.deployment.kit import SiteKit
from tests.deployment.harness import DEPLOY, command, program


@pytest.fixture
def provision(tmp_path):
    def run(sites=("north", "west"), address="fl.example.org:8443", config=None, **options):
        values = {"task": {"classes": ["clear", "opacity"]}, "sites": {s: {} for s in sites}}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(values | (config or {})))
        fedcxr.provision(tmp_path / "c.yaml", out=tmp_path / "kits", address=address, **options)
        return ServerKit(tmp_path / "kits/server")

    return run


def test_kits_keep_each_secret_with_its_owner(provision, tmp_path):
    server = provision(names=["192.0.2.7", "2001:db8::1"])
    assert server.settings().listen == "0.0.0.0:8443"
    hosts = certified_hosts(read_certificate(server.identity_file))
    assert hosts == {"fl.example.org", "192.0.2.7", "2001:db8::1"}
    files = [path for path in (tmp_path / "kits").rglob("*") if path.is_file()]
    secrets = [path for path in files if b"PRIVATE KEY" in path.read_bytes()]
    assert sorted(str(path.relative_to(tmp_path / "kits")) for path in secrets) == [
        "authority/ca.key",
        "server/server.pem",
        "sites/north/site.key",
        "sites/west/site.key",
    ]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    site = SiteKit(tmp_path / "kits/sites/north")
    assert site.invitation.address == "fl.example.org:8443"
    assert site.settings.policy.group_columns == ("sex", "age")


def test_a_later_site_changes_no_key_and_no_hospitals_settings(provision, tmp_path):
    server = provision()
    keys, identity = server.public_keys(), server.identity_file.read_bytes()
    settings = tmp_path / "kits/sites/north/site.yaml"
    settings.write_text("labels: none\n")
    provision(["north", "west", "St. Mary's / east"], address=None)
    assert (
        server.public_keys().items() >= keys.items() and "St. Mary's / east" in server.public_keys()
    )
    assert server.identity_file.read_bytes() == identity
    assert settings.read_text() == "labels: none\n"
    assert len(load_config(server.config_file).sites) == 3


def test_a_revoked_site_comes_back_only_with_a_key_of_its_own(provision, tmp_path):
    registered = provision().key_file("west")
    old = registered.read_bytes()
    assert "west" not in provision(revoke=["west"]).public_keys()
    assert "west" not in provision().public_keys()
    registered.write_bytes(old)  # as when the new kit is copied over the server's
    assert "west" not in provision().public_keys()
    with pytest.raises(FedcxrError, match="was revoked"):
        provision(public_keys={"west": registered})
    public = make_site_key(tmp_path / "hospital")
    server = provision(public_keys={"west": public})
    assert server.public_keys()["west"] == read_private_key(tmp_path / "hospital").public_key()
    assert not (tmp_path / "kits/sites/west/site.key").exists()
    with pytest.raises(FedcxrError, match="another site's"):
        provision(public_keys={"north": public})
    with pytest.raises(FedcxrError, match="not a site's public key"):
        provision(public_keys={"north": tmp_path / "hospital/site.key"})
    with pytest.raises(FedcxrError, match="--replace"):
        make_site_key(tmp_path / "hospital")


def test_only_a_new_certificate_needs_the_authority(provision, tmp_path):
    provision()
    authority = (tmp_path / "kits/authority").rename(tmp_path / "safe")
    server = provision(["north", "west", "east"], revoke=["west"])
    assert server.public_keys().keys() == {"north", "east"}
    assert (tmp_path / "kits/sites/east/ca.crt").read_text() == (authority / "ca.crt").read_text()
    with pytest.raises(FedcxrError, match="Put it back"):
        provision(renew=True)


def test_a_site_added_during_a_run_does_not_keep_it_from_resuming(provision, tmp_path):
    server, run = provision(), tmp_path / "run"
    with open_run(run, load_config(server.config_file), resume=None) as folder:
        folder.save(folder.state())
        (run / "summary.json").write_text('{"rounds": 2}')  # so that nothing need be served
    east = {"labels": "none", "prevalence": "like-others"}  # which would move the defaults
    provision(config={"sites": {"north": {}, "west": {}, "east": east}})
    assert start_server(server.path, out=run) == {"rounds": 2}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"address": "https://fl.example.org:8443"}, "HOST:PORT"),
        ({"address": "fl.example.org"}, "HOST:PORT"),
        ({"address": "fl.example.org:70000"}, "HOST:PORT"),
        ({"address": "0.0.0.0:8443"}, "Nobody can dial"),
        ({"address": None}, "--address is required"),
        ({"names": ["two words"]}, "neither a host name"),
        ({"revoke": ["nobody"]}, "no site 'nobody'"),
        ({"days": 0}, "--days"),
        ({"config": {"federation": {"quorum": 3}}}, "quorum"),
        ({"config": {"federation": {"quorum": "most"}}}, "number of sites"),
        ({"config": {"federation": {"round_deadline": "soon"}}}, "such as 90s"),
    ],
)
def test_mistakes_are_explained_before_anything_is_written(provision, tmp_path, options, remedy):
    with pytest.raises(FedcxrError, match=remedy):
        provision(**options)
    assert not (tmp_path / "kits").exists()


def test_check_reads_data_as_the_kit_says(provision, tmp_path, config_for):
    provision()
    kit, table = tmp_path / "kits/sites/north", config_for("north")["sites"]["north"]["data"]
    assert "--data" in command("site", "start", kit).stderr
    assert check_kit(kit, table).patients["train"] == 84
    (kit / "site.yaml").write_text(f"data: {table}\nlabels: none\n")
    assert "No labels were read" in command("check", "--kit", kit).stdout
    assert "not a server's kit" in command("server", "start", kit, "--out", tmp_path / "r").stderr
    assert "not a site's kit" in command("site", "doctor", tmp_path / "kits/server").stderr


def test_a_deployed_server_loads_no_site_module_and_no_torch():
    code = (
        "import sys, fedcxr.cli, fedcxr.api.server, fedcxr_server.deployment.service;"
        "print([m for m in sys.modules if m.startswith(('fedcxr_site', 'pydicom', 'torch'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_alert_rules_pass_their_unit_tests_and_each_has_a_runbook_entry():
    folder, promtool = DEPLOY / "prometheus", program("promtool")
    subprocess.run([promtool, "check", "config", folder / "prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", folder / "alerts.test.yml"], check=True)
    (group,) = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    runbook, tests = (DEPLOY.parent / "docs/runbook.md").read_text(), folder / "alerts.test.yml"
    for rule in group["rules"]:
        assert f"## {rule['alert']}\n" in runbook and rule["alert"] in tests.read_text()
