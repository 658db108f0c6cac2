"""What the first release of format 1 stored. See format1/make.py."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import fedcxr
from fedcxr.cli import main
from fedcxr.config.loading import load_config, read_yaml
from fedcxr_server.deployment.kit import ServerKit
from fedcxr_site.deployment.kit import SiteKit
from tests.runs import digest, rounds


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format1") / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="tar")
    return tmp_path


def assert_answers_as_then(stored, site, then):
    now = fedcxr.predict(stored / "finished", stored / "films/west/manifest.csv", site=site)
    pd.testing.assert_frame_equal(now, pd.read_csv(stored / then), atol=1e-3)


def test_a_finished_run_predicts_and_adapts_as_it_did(stored):
    assert_answers_as_then(stored, "west", "west.csv")
    fedcxr.adapt(stored / "finished", stored / "films/west/manifest.csv", site="anew")
    assert_answers_as_then(stored, "anew", "adapted.csv")


def test_a_finished_run_is_shown_and_reported(stored, capsys):
    assert main(["simulate", "--out", str(stored / "finished"), "--resume"]) == 0
    assert "north" in capsys.readouterr().out
    assert main(["report", str(stored / "finished")]) == 0


def test_a_run_that_stopped_before_publishing_gives_the_same_model(stored):
    run = stored / "finished"
    model, then = digest(run), json.loads((run / "summary.json").read_text())
    (run / "summary.json").unlink()
    (run / "model.safetensors").unlink()
    now = fedcxr.simulate(out=run, resume=True).summary
    assert digest(run) == model
    for name, site in then["sites"].items():
        assert site.items() <= now["sites"][name].items()
    assert_answers_as_then(stored, "west", "west.csv")


def test_an_interrupted_run_resumes_where_it_stopped(stored):
    before = rounds(stored / "interrupted")
    run = fedcxr.simulate(out=stored / "interrupted", resume=True)
    assert len(before) == 2 and len(rounds(run)) == 4
    assert rounds(run)[1]["training_loss"] == before[1]["training_loss"]
    north = run.summary["sites"]["north"]
    assert north["baseline"] and not north["sent"]["complete"]
    assert "flagged" in fedcxr.predict(run, stored / "films/west/manifest.csv", site="west")


def test_kits_open_and_are_provisioned_again_with_their_keys(stored):
    server, key = ServerKit(stored / "kits/server"), stored / "kits/sites/north/site.key"
    secret, known = key.read_bytes(), server.public_keys()
    assert known.keys() == load_config(server.config_file).sites.keys() == {"north", "west"}
    assert server.settings().address and all(server.expiries().values())
    site = SiteKit(key.parent)
    assert site.settings.policy.min_patients == 10 and site.trusted_certificates()
    fedcxr.provision(stored / "c.yaml", out=stored / "kits")
    assert (key.read_bytes(), server.public_keys()) == (secret, known)


def test_the_config_as_written_resumes_a_run_that_took_the_defaults_of_its_day(stored):
    written = read_yaml(stored / "c.yaml")
    began = load_config(stored / "interrupted/config.yaml")
    assert began.opacities and "opacities" not in written
    run = fedcxr.simulate(stored / "c.yaml", out=stored / "interrupted", resume=True)
    assert len(rounds(run)) == 4 and load_config(run.path / "config.yaml") == began
