"""The hospital's own settings win over whatever the server asks."""

import uuid

import numpy as np
import pytest

import fedcxr
from fedcxr import FedcxrError
from fedcxr.config.data import DataSource
from fedcxr.config.loading import load_config
from fedcxr.config.policy import HospitalPolicy
from fedcxr.protocol import Briefing, Describe, Failure, Join
from fedcxr_server.initial import build_start
from fedcxr_site.audit import AUDIT_FILE, read_log
from fedcxr_site.site import Site
from tests.runs import read_table, rounds, save_table


@pytest.fixture
def films(config_for):
    return read_table(config_for("north")["sites"]["north"]["data"]).assign(split="train")


@pytest.fixture
def new_run(config_for, tmp_path):
    """Starts the kit's site afresh on a table, and returns its (Joined, summary)."""

    def run(films, labels="train", groups=("site",), **policy):
        config = load_config(config_for("north", dro={"groups": groups}))
        source = DataSource(data=save_table(films, tmp_path / "films.csv"))
        folders = {"folder": tmp_path, "results": tmp_path / "runs", "many_runs": True}
        site = Site(
            source, HospitalPolicy(**policy), threads=1, report=print, labels=labels, **folders
        )
        common = {"run": uuid.uuid4().hex, "site": "north"}
        weights = build_start(config).weights
        joined = site.answer(
            Join(**common, recipe=config.recipe(), labels="train", weights=weights)
        )
        briefing = Briefing(class_mix=np.ones(2) / 2, prevalence={})
        ask = Describe(**common, after_round=0, weights={}, briefing=briefing, accepted_round=0)
        return joined, getattr(site.answer(ask), "summary", None)

    return run


def test_labels_are_used_only_as_the_site_allows(new_run, films, tmp_path):
    assert new_run(films, labels="evaluate-only") == (Failure(kind="policy"), None)
    assert not list(read_log(tmp_path))


def test_a_round_over_fewer_films_than_the_minimum_is_refused(new_run, films):
    assert new_run(films, min_patients=49)[0] == Failure(kind="policy")  # 3 steps of 16
    assert new_run(films, min_patients=48)[0] != Failure(kind="policy")


def test_only_listed_columns_form_groups(new_run, films):
    films["hiv"] = ["positive", "negative"] * 60
    joined, _ = new_run(films, groups=["sex", "hiv"])
    assert joined.groups.keys() == {"sex=F, hiv=missing", "sex=M, hiv=missing"}
    joined, _ = new_run(films, groups=["sex", "hiv"], group_columns=["HIV"])
    assert joined.groups.keys() == {"sex=missing, hiv=positive", "sex=missing, hiv=negative"}


def test_statistics_leave_again_only_for_the_same_patients_or_many_others(new_run, films):
    def released(table):
        return new_run(table)[1] is not None

    films["split"] = ["train"] * 114 + ["validation", "test"] * 3
    assert released(films[12:])
    assert released(films[12:].assign(patient_id=range(108)))
    assert not released(films[11:])  # One more patient.
    assert not released(films[3:])
    assert released(films[2:])  # Ten more.
    assert not released(films[1:])
    assert not released(films.drop(index=[0, 1, 100]))  # One fewer of the other class.


def test_a_torn_line_does_not_swallow_the_next_release(new_run, films, tmp_path):
    (tmp_path / AUDIT_FILE).write_text('{"time": "2')
    new_run(films)
    assert [entry and entry["kind"] for entry in read_log(tmp_path)] == [
        None,
        "Joined",
        "Described",
    ]


def test_a_site_that_withholds_statistics_still_trains(config_for, tmp_path, monkeypatch):
    gate_for = Site._gate_for

    def withhold_at_west(site, request, data):
        if request.site == "west":
            site._policy = HospitalPolicy(feature_statistics=False)
        return gate_for(site, request, data)

    monkeypatch.setattr(Site, "_gate_for", withhold_at_west)
    config = config_for("north", "west", alignment={"method": "mmd"}, rounds=2)
    run = fedcxr.simulate(config, out=tmp_path / "run")
    assert rounds(run)[-1]["contributors"] == ["north", "west"]
    sent = {
        site: {
            part.split(".")[0] for e in read_log(run.path / "sites" / site) for part in e["shapes"]
        }
        for site in config["sites"]
    }
    assert sent == {"north": {"summary", "update", "embeddings"}, "west": {"update"}}

    with pytest.raises(FedcxrError, match="warm_start: false"):
        fedcxr.simulate(config_for("west"), out=tmp_path / "alone")
