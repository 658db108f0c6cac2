"""What a run says of its model."""

from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

import fedcxr
from fedcxr import FedcxrError
from fedcxr.bundle import Profile, profile_path
from fedcxr.config.loading import load_config
from fedcxr.protocol import Finished
from fedcxr_server import report
from fedcxr_site import participant
from fedcxr_site.audit import read_log
from fedcxr_site.data.loading import load_site_data
from fedcxr_site.evidence import check_border
from tests.runs import TINY_BATCH_NORM, profiles, read_table, save_table

BASELINE = {"evaluation.local_baseline": True}


@pytest.fixture
def north(tables, tmp_path):
    """Half of its films are for testing, so that it can be scored by group."""
    films = read_table(tables["north"])
    films["split"] = np.where(films.index % 2 == 0, "test", "train")
    films["label"] = films.label.replace({"opacity": "tuberculosis"})
    site = {"data": save_table(films, tmp_path / "north.csv")}
    settings = {"sites": {"north": site}, "split.validation": 0.12, "rounds": 0}
    return films[films.split == "test"], settings | {"task.classes": ["tuberculosis", "clear"]}


def test_the_summary_is_what_predict_gives(simulate, north, tmp_path):
    test, settings = north
    run = simulate(settings)
    site = run.summary["sites"]["north"]
    answers = test.merge(fedcxr.predict(run, save_table(test, tmp_path / "test.csv")), on="image")
    assert (run.summary["healthy_class"], run.summary["positive_class"]) == (
        "clear",
        "tuberculosis",
    )
    assert answers.flagged.equals(answers.p_tuberculosis >= site["calibration"]["threshold"])

    everyone = [(site["performance"], answers)]
    everyone += [(site["groups"]["sex"][sex], own) for sex, own in answers.groupby("sex")]
    for reported, own in everyone:
        is_case = own.label == "tuberculosis"
        figures = [reported[name] for name in ("auroc", "brier", "macro_f1")]
        figures += [reported["screening"][name] for name in ("sensitivity", "specificity")]
        assert [figure["value"] for figure in figures] == pytest.approx(
            [
                metrics.roc_auc_score(is_case, own.p_tuberculosis),
                metrics.brier_score_loss(is_case, own.p_tuberculosis),
                metrics.f1_score(own.label, own.prediction, average="macro"),
                own.flagged[is_case].mean(),
                1 - own.flagged[~is_case].mean(),
            ],
            abs=1e-6,
        )
    by_sex = [reported["macro_f1"]["value"] for reported, _ in everyone[1:]]
    assert run.summary["overall"]["macro_f1_over_sexes"]["value"] == pytest.approx(np.mean(by_sex))
    assert site["worst_group"]["macro_f1"]["value"] <= min(by_sex)
    assert site["triage"]["sensitivity"] == site["performance"]["screening"]["sensitivity"]
    assert site["triage"]["verdict"] != "met"  # 23 cases cannot show 90% sensitivity.

    ranked, start = answers.sort_values("p_tuberculosis").label == "tuberculosis", 0
    for part in site["curves"]["tuberculosis"]:
        assert part["patients"] >= 10
        assert part["sensitivity"] == pytest.approx(ranked.iloc[start:].sum() / ranked.sum())
        assert part["specificity"] == pytest.approx((~ranked.iloc[:start]).sum() / (~ranked).sum())
        start += part["films"]
    assert start == len(answers)


@pytest.mark.parametrize(
    "recipe",
    [
        {"selection.method": "loss", "training.schedule": "plateau", "rounds": 4},
        {"selection.method": "average", "dro.groups": ["class"], "aggregation.method": "fedadam"},
        TINY_BATCH_NORM | {"training.batch_norm": "per-site", "site_standardisation": False},
    ],
    ids=["by validation", "averaged", "per-site BatchNorm"],
)
def test_the_baseline_is_a_federation_of_one_without_limits(simulate, north, monkeypatch, recipe):
    seen, gather = [], participant.gather_evidence
    monkeypatch.setattr(participant, "gather_evidence", lambda *a: seen.append(a) or gather(*a))
    unlimited = {"min_patients": 2, "patients_per_direction": 1, "max_directions": 999}
    settings = north[1] | BASELINE | {"rounds": 2, "policy": unlimited} | recipe
    run = simulate(settings | {"evaluation.calibration": False, "aggregation.compression": False})
    ((federated, alone, *_),) = seen
    np.testing.assert_allclose(alone.log_probabilities, federated.log_probabilities, atol=1e-3)
    gain = run.summary["sites"]["north"]["baseline"]["accuracy_gain"]
    assert gain["low"] < gain["value"] == 0 < gain["high"]


def test_the_baseline_changes_nothing_else_and_needs_labels(simulate):
    settings = {"rounds": 1, "sites.west.labels": "evaluate-only"}
    settings |= {"sites.west.prevalence": "like-others"}
    without, run = simulate(settings), simulate(settings | BASELINE)
    assert profiles(run) == profiles(without)
    sites = run.summary["sites"]
    assert [name for name in sites if sites[name]["baseline"]] == ["north", "south"]
    assert not any(site["baseline"] for site in without.summary["sites"].values())
    north = sites["north"]
    assert north["performance"] == without.summary["sites"]["north"]["performance"]
    assert north["baseline"]["auroc_gain"]["value"] == pytest.approx(
        north["test"]["auroc"] - north["baseline"]["auroc"]["value"]
    )
    for name, site in sites.items():
        audited = Counter(entry["kind"] for entry in read_log(run.path / "sites" / name))
        assert {kind: sent["count"] for kind, sent in site["sent"]["replies"].items()} == audited


def test_a_site_that_lacks_a_class_still_has_a_baseline(simulate, tables, tmp_path):
    third = save_table(read_table(tables["west"]).assign(label="third"), tmp_path / "west.csv")
    settings = {"sites.west.data": third, "task.classes": ["clear", "third", "opacity"]}
    sites = simulate(settings | BASELINE | {"rounds": 1}).summary["sites"]
    assert sites["north"]["baseline"]["auroc"]["value"] > 0.5 and not sites["west"]["baseline"]
    assert sites["north"]["curves"].keys() == {"clear", "opacity"}


def test_calibration_changes_no_ranking_and_can_be_turned_off(simulate, tables):
    settings = {"rounds": 0, "split.validation": 0.3}
    on, off = simulate(settings), simulate(settings | {"evaluation.calibration": False})
    tempered, plain = (fedcxr.predict(run, tables["north"], site="north") for run in (on, off))
    odds = [np.log(table.p_opacity / table.p_clear) for table in (tempered, plain)]
    temperature = Profile.load(profile_path(on.path, "north")).temperature
    assert temperature == on.summary["sites"]["north"]["calibration"]["temperature"] != 1
    assert np.polyfit(*odds, 1)[0] == pytest.approx(temperature, rel=1e-4)
    assert "flagged" not in plain and off.summary["sites"]["north"]["calibration"] is None


def test_the_healthy_class_can_be_named(simulate, tables):
    with pytest.raises(FedcxrError, match=r"evaluation\.healthy.*clear, opacity"):
        simulate({"evaluation.healthy": "well"})
    run = simulate({"rounds": 0, "evaluation.healthy": "Opacity"})
    answers = fedcxr.predict(run, tables["north"], site="north")
    assert answers.p_clear[answers.flagged].min() > answers.p_clear[~answers.flagged].max()


def test_a_column_that_no_site_scores_by_is_named(simulate, north, caplog):
    run = simulate(north[1] | {"evaluation.groups": ["Sex", "wrad"]})
    assert run.summary["sites"]["north"]["groups"].keys() == {"sex"}
    assert "'wrad'" in caplog.text


def test_an_impossible_curve_is_refused(simulate, wiretap):
    def spoil(_, reply):
        if isinstance(reply, Finished):
            return reply.replace(evidence=reply.evidence.replace(curves={1: []}))
        return reply

    wiretap.tamper = spoil
    with pytest.raises(FedcxrError, match="north sent an impossible curve"):
        simulate({"rounds": 0})


def test_a_run_gets_a_report_and_outlives_one_that_fails(simulate, monkeypatch, caplog):
    assert (simulate({"rounds": 0}).path / "report.html").exists()
    monkeypatch.setattr(report, "write_report", lambda _: 1 / 0)
    assert simulate({"rounds": 0}).summary["mean_test_auroc"]
    assert "fedcxr report" in caplog.text


def test_the_border_gives_away_the_label_at_shenzhen(real_data):
    sites = {"shenzhen": {"data": real_data / "cohorts/shenzhen/manifest.csv"}}
    run = load_config({"task": {"classes": ["normal", "tuberculosis"]}, "sites": sites})
    settings = {"classes": run.task.classes, "split": run.split, "seed": 0, "masks": False}
    data = load_site_data(run.sites["shenzhen"], labels="train", size=224, threads=1, **settings)
    assert check_border(data, run.policy).low > 0.75
