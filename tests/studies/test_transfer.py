import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import fedcxr
from fedcxr.cli import main
from fedcxr.experiments.studies import transfer
from fedcxr.experiments.studies.folder import StudyFolder
from tests.runs import read_table, save_table

ARCHITECTURES = {"frozen": {"rounds": 0}, "tuned": {"model.image_size": 40}}
DESIGN = {"seeds": 2, "folds": 2, "sizes": [24], "architectures": ARCHITECTURES}


@pytest.fixture(scope="module")
def config(shared):
    return shared | {"study": DESIGN}


@pytest.fixture(scope="module")
def study(config, tmp_path_factory):
    return fedcxr.study_transfer(config, out=tmp_path_factory.mktemp("transfer") / "study")


def files(folder):
    written = [*Path(folder).rglob("*.csv"), Path(folder, "report.html")]
    return {path.relative_to(folder): path.read_bytes() for path in written}


def test_the_tables_follow_from_the_manifests_and_predictions(study):
    manifest = pd.read_csv(study.path / "splits" / "seed-1-fold-0.csv")
    assert {*manifest.cohort} == {"north", "'=south"}
    tested = manifest.query("cohort == 'north' and split == 'test'")
    chances = StudyFolder(study.path).result("trial-1-1-24-1-0")["north"]
    runs = study.tables["runs"].query("metric == 'auroc' and architecture == 'tuned'")
    (ours,) = runs.query(
        "source == '=south' and target == 'north' and seed == 1 and fold == 0"
    ).value
    assert ours == pytest.approx(roc_auc_score(tested.label == "opacity", chances[:, 1]))

    mean = runs.groupby(["source", "target"]).value.mean().unstack()
    (aa, ab), (ba, bb) = mean.loc[["north", "=south"], ["north", "=south"]].to_numpy()
    found = study.tables["asymmetry"].query("metric == 'auroc' and architecture == 'tuned'")
    found = found.set_index("contrast").estimate
    assert found["double_difference"] == pytest.approx((aa - ab) - (bb - ba))
    assert found["same_target"] == pytest.approx((bb - ab) - (aa - ba))
    tests = study.tables["tests"]
    assert len(tests) == 2 * 4 and (tests.p_holm >= tests.p).all()


def test_extra_cohorts_stay_apart_and_names_stay_text(study):
    assert {*study.tables["extra"].target} == {"<script>"}
    assert "<script>" not in {*study.tables["summary"].target, *study.tables["asymmetry"].b}
    for path, content in files(study.path).items():
        assert b"<script>" not in content if path.suffix == ".html" else b",=" not in content
    assert b"&lt;script&gt;" in (study.path / "report.html").read_bytes()


@pytest.mark.parametrize("adapt", [False, True])
def test_the_frozen_shortcut_equals_a_real_run(config, adapt, tmp_path, monkeypatch):
    # An untrained encoder follows from the seed, which must then be the same in both.
    monkeypatch.setattr(transfer, "derive_seed", lambda *parts: 0)
    settings = {"study.adapt": adapt, "study.architectures": {"a": {"rounds": 0}}}

    def first_trials(name):
        def do_two(stages, *arguments):
            do_jobs(stages | {"training": stages["training"][::4]}, *arguments)
            raise KeyboardInterrupt

        monkeypatch.setattr(transfer, "do_jobs", do_two)
        with pytest.raises(KeyboardInterrupt):
            fedcxr.study_transfer(config, out=tmp_path / name, overrides=settings)
        folder = StudyFolder(tmp_path / name)
        return [folder.result(f"trial-0-{source}-24-0-0") for source in (0, 1)]

    do_jobs = transfer.do_jobs
    quick = first_trials("quick")
    monkeypatch.setattr(transfer, "is_frozen", lambda config: False)
    for ours, real in zip(quick, first_trials("real"), strict=True):
        for cohort in config["sites"]:
            np.testing.assert_allclose(ours[cohort], real[cohort], atol=1e-3)


def test_ray_and_a_kill_do_not_change_the_result(config, study, tmp_path, capsys):
    (path := tmp_path / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    arguments = ["study", "transfer", str(path), "--out", str(tmp_path / "ray")]
    command = [Path(sys.executable).with_name("fedcxr"), *arguments, "--set=simulation.workers=2"]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0)
    try:
        assert any("training: 12 of 16" in line for line in process.stderr)
        family = process.children(recursive=True)
        assert sum(child.name().startswith("ray::") for child in family) >= 2
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    psutil.wait_procs(family, 30)
    assert not (tmp_path / "ray" / "summary.csv").exists()

    assert main([*arguments, "--resume"]) == 0
    assert "north → =south" in capsys.readouterr().out
    assert files(tmp_path / "ray") == files(study.path)


def test_nothing_is_overwritten_or_resumed_with_other_settings(config, study, tmp_path):
    def refused(message, overrides=(), out=study.path, resume=True):
        with pytest.raises(fedcxr.FedcxrError, match=message):
            fedcxr.study_transfer(config, out=out, overrides=overrides, resume=resume)

    before = files(study.path)
    refused("Continue it with --resume", resume=False)
    refused("`study.folds` was 2 and is now 3", ["study.folds=3"])
    refused("`shrinkage` was 3.0 and is now 1.0", ["shrinkage=1"])
    refused("Cannot resume", {"study.architectures": dict(reversed(ARCHITECTURES.items()))})
    refused("Cannot resume", {"study.architectures.more": {"rounds": 0}})
    refused("holds no study", out=tmp_path / "new")
    (tmp_path / "settings.yaml").write_text("someone's")
    refused("is not empty", out=tmp_path, resume=False)

    table = config["sites"]["north"]["data"]
    shutil.copy(table, tmp_path / "original.csv")
    try:
        save_table(read_table(table)[1:], table)
        refused("splits of north have changed")
    finally:
        shutil.copy(tmp_path / "original.csv", table)
    assert files(study.path) == before
