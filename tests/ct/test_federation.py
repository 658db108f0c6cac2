"""Scans through the same simulation, prediction, report and deployment as films."""

import numpy as np
import pandas as pd
import pytest

import fedcxr
from fedcxr.api.check import check_kit
from fedcxr.cli import main
from fedcxr.config.loading import load_config
from fedcxr.errors import ConfigError
from fedcxr_server import federation
from tests.deployment.harness import Deployment
from tests.runs import TINY_BATCH_NORM, digest, profiles, rounds, weights

UNLABELLED = {"labels": "none", "prevalence": "like-others"}


def explicit_sites(table):
    return {f"c{n}": {"data": str(table), "part": {"column": "centre", "value": n}} for n in "01"}


def test_defaults_are_cts_own(table):
    sites = {"a": {"data": table}, "b": {"data": table, **UNLABELLED}}
    values = {"task": {"modality": "CT", "classes": ["normal", "covid19"]}, "sites": sites}
    config = load_config(values)
    assert (config.model.encoder, config.model.input_shape) == ("mobilevit_xxs", (64, 224, 224))
    assert (config.model.pooling, config.opacities) == ("average", None)
    for override, words in [
        ("model.segmentation=true", "for X-rays"),
        ("model.finder=true", "X-rays"),
        ("opacities.share=0.5", "for X-rays"),
        ("model.volume=null", "is empty"),
        ("model.depth=32", "did you mean `model.volume.depth`"),
    ]:
        with pytest.raises(ConfigError, match=words):
            load_config(values, [override])
    with pytest.raises(ConfigError, match="is for CT"):
        load_config(values, ["task.modality=xray", "model.volume.depth=8"])


def test_each_centre_is_a_site_that_learns(run):
    assert list(run.summary["sites"]) == ["centre-0", "centre-1"]
    assert run.summary["mean_test_auroc"] > 0.8
    assert weights(run)["aggregator.0.layers.0.linear2.weight"].any()


def test_the_warm_start_does_not_depend_on_the_untrained_aggregator(config, tmp_path):
    heads = [
        weights(fedcxr.simulate(config, out=tmp_path / kind, overrides=changes))["head.weight"]
        for kind in ("transformer", "mean")
        for changes in [{"rounds": 0, "model.volume.aggregator": kind}]
    ]
    assert heads[0].any()
    np.testing.assert_allclose(*heads, atol=1e-5)


def test_a_scans_prediction_does_not_depend_on_its_company(run, table):
    everyone = fedcxr.predict(run, table, site="centre-0").set_index("image")
    truth = pd.read_csv(table).set_index("image")
    assert (everyone.prediction == truth.label)[truth.centre == 0].mean() > 0.8
    alone = fedcxr.predict(run, table.with_name("7.nii"), site="centre-0")
    assert alone.p_covid19.item() == pytest.approx(everyone.p_covid19[alone.image.item()], abs=1e-6)


def test_a_new_hospital_adapts_and_the_report_is_written(run, table):
    fedcxr.adapt(run, table, site="new", prevalence="like-others")
    assert 0.35 < fedcxr.predict(run, table, site="new").p_covid19.mean() < 0.65
    assert main(["report", str(run.path)]) == 0
    assert "centre-1" in (run.path / "report.html").read_text()


@pytest.mark.parametrize("with_config", [True, False])
def test_a_split_table_resumes(config, run, tmp_path, monkeypatch, with_config):
    one_round = federation.Federation._round

    def crash(self):
        one_round(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(federation.Federation, "_round", crash)
        fedcxr.simulate(config, out=tmp_path)
    resumed = fedcxr.simulate(config if with_config else None, out=tmp_path, resume=True)
    assert digest(resumed) == digest(run)


@pytest.mark.parametrize("method", ["mmd", "adversarial"])
def test_alignment_with_an_unlabelled_centre(config, table, tmp_path, method):
    sites = explicit_sites(table)
    sites["c1"] |= UNLABELLED
    changes = {"sites": sites, "alignment.method": method, "training.batch_norm": "per-site"}
    aligned = fedcxr.simulate(config, out=tmp_path, overrides=changes | TINY_BATCH_NORM)
    assert "c1" in rounds(aligned)[-1]["alignment_loss"]
    assert np.isfinite(fedcxr.predict(aligned, table, site="c1").p_covid19).all()


@pytest.mark.parametrize(("groups", "count"), [(["site"], 2), (["sex", "class"], 4)])
def test_group_dro_with_a_warm_up(config, tmp_path, groups, count):
    changes = {"dro.groups": groups, "model.volume.aggregator": "attention", "split.test": 0.1}
    changes |= {"split.validation": 0, "warmup_rounds": 4, "training.schedule": "constant"}
    run = fedcxr.simulate(config, out=tmp_path, overrides=changes)
    assert [line["learning_rate"] for line in rounds(run)[1:]] == pytest.approx([2.5e-5, 5e-5])
    learnt = run.summary["dro"]["weights"]
    assert len(set(learnt.values())) == count and sum(learnt.values()) == pytest.approx(1)


def test_a_kit_checks_scans_and_no_pooled_table_is_deployed(config, table, tmp_path):
    with pytest.raises(ConfigError, match="only a simulation"):
        Deployment(tmp_path, config)
    kit = Deployment(tmp_path, config | {"sites": explicit_sites(table)}).kit("c0")
    report = check_kit(kit)
    assert report.ok and (report.noun, sum(report.patients.values())) == ("scan", 52)


@pytest.mark.slow
def test_real_processes_train_the_simulations_model(config, table, tmp_path):
    deployment = Deployment(tmp_path, config | {"sites": explicit_sites(table)})
    try:
        for process in [deployment.server(), deployment.site("c0"), deployment.site("c1")]:
            process.ends()
    finally:
        deployment.close()
    simulated = deployment.simulated()
    assert digest(deployment.run) == digest(simulated)
    assert profiles(deployment.kit("c0") / "runs/latest").items() <= profiles(simulated).items()
