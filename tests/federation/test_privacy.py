import json
import re
import subprocess
import sys

import numpy as np
import pytest

from fedcxr import FedcxrError
from fedcxr.aggregates import Aggregate, Count, Spread
from fedcxr.config.policy import Policy
from fedcxr.methods.standardisation import summarise
from fedcxr.protocol import Described, Failure, Joined, Trained
from fedcxr.records import walk
from fedcxr_site import local_round, participant
from fedcxr_site.gate import Gate
from tests.runs import read_table, save_table

EVERYTHING = {
    "aggregation.method": "scaffold",
    "model.segmentation": True,
    "dro": {"groups": ["sex", "class"]},
    "sites.west.labels": "evaluate-only",
    "sites.west.prevalence": "like-others",
    "self_training.first_round": 2,
}


def layout(wiretap):
    """The shape of every array sent, apart from its number of directions."""
    return {
        (path.rpartition(".")[2], part.shape[1:] if path.endswith("directions") else part.shape)
        for _, reply in wiretap
        for path, part in walk(reply)
        if isinstance(part, np.ndarray)
    }


@pytest.mark.parametrize("alignment", ["mmd", "adversarial"])
def test_no_message_holds_a_name_an_id_or_a_value_per_film(
    simulate, wiretap, tables, tmp_path, alignment
):
    settings = EVERYTHING | {"alignment.method": alignment}
    simulate(settings)
    films = read_table(tables["north"])
    assert (
        films.image.str.contains("synthetic-").all()
        and films.patient_id.str.contains("synthetic-").all()
    )
    for request, reply in wiretap:
        for secret in (
            b"synthetic-",
            b".png",
            b"manifest",
            str(tables["north"].parent.parent).encode(),
        ):
            assert secret not in request.to_bytes() + reply.to_bytes()
        for path, part in walk(reply):
            assert not isinstance(part, list | tuple) or re.search("curves|temperatures", path)
            assert not isinstance(part, Aggregate) or part.patients >= 10, path
            assert not isinstance(part, Spread) or len(part.directions) <= part.patients / 25

    # Anything sent film by film would change shape with the number of films.
    before = layout(wiretap)
    wiretap.clear()
    simulate(settings | {"sites.north.data": save_table(films[7:], tmp_path / "fewer.csv")})
    assert layout(wiretap) == before


def test_a_crash_crosses_without_its_text(simulate, wiretap, monkeypatch):
    def crash(*_):
        raise RuntimeError("cannot open smith-john.dcm")

    monkeypatch.setattr(participant, "score_labels", crash)
    with pytest.raises(FedcxrError, match="smith-john"):  # The simulation's user owns the sites.
        simulate()
    assert isinstance(wiretap[-1][1], Failure)
    assert all(b"smith" not in reply.to_bytes() for _, reply in wiretap)


def test_the_gate_withholds_small_counts_and_high_ranks(tmp_path):
    gate, random = Gate(Policy(), tmp_path), np.random.default_rng(0)
    counts = {0: Count(films=50, patients=9), 1: Count(films=10, patients=10)}
    joined = Joined(fingerprint="", splits={}, classes=counts, groups={}, masks=None, left_out={})
    assert gate.release(joined, "run", 0).classes == {1: counts[1]}

    def released(cases, rank):
        labels = (np.arange(60) < cases).astype(int)
        summary = summarise(random.normal(size=(60, 8)), labels, np.arange(60), rank)
        return gate.release(Described(summary=summary), "run", 0).summary is not None

    assert [released(30, 2), released(30, 3), released(9, 2)] == [True, False, False]
    log = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert [entry["kind"] for entry in log] == ["Joined", *["Described"] * 3]


def test_a_group_too_small_to_report_is_upweighted_in_private(
    simulate, wiretap, tables, tmp_path, monkeypatch
):
    films = read_table(tables["north"]).assign(split="train", ward="main")
    films.loc[:4, "ward"] = ["Rare", "rare", "RARE", " rare", "rare"]
    films.loc[50:64, "ward"] = None
    drawn = []
    make_batches = local_round.make_batches

    def watch(runner, data, *others):
        for batch in make_batches(runner, data, *others):
            drawn.extend(ward.strip().lower() for ward in data.columns["ward"][batch.rows])
            yield batch

    monkeypatch.setattr(local_round, "make_batches", watch)
    sites = {"north": {"data": save_table(films, tmp_path / "north.csv")}}
    run = simulate({"sites": sites, "dro.groups": ["ward"], "rounds": 3, "training.local_steps": 6})
    assert run.summary["dro"]["weights"].keys() == {"ward=main", "ward=missing"}
    assert all(b"rare" not in r.to_bytes() for _, r in wiretap if isinstance(r, Joined | Trained))
    assert drawn.count("rare") / len(drawn) > 3 * 5 / 90


def test_the_server_loads_no_site_module():
    code = (
        "import sys, fedcxr, fedcxr_server.app, fedcxr_server.initial;"
        "print([m for m in sys.modules if m.startswith(('fedcxr_site', 'pydicom'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_withheld_class_leaves_no_trace_in_feature_statistics(
    simulate, wiretap, tables, tmp_path
):
    films = read_table(tables["west"]).assign(split="train")
    released = []
    for case in (0, 1):
        table = save_table(
            films[(films.label == "clear") | (films.index == case)], tmp_path / f"{case}.csv"
        )
        wiretap.clear()
        simulate({"sites.west.data": table, "training.unfrozen": 0, "nuisance_directions": False})
        released.append(
            [
                r.summary.classes[0].mean
                for ask, r in wiretap
                if isinstance(r, Described) and ask.site == "west"
            ]
        )
    assert len(released[0]) == 2
    np.testing.assert_allclose(released[0], released[1], atol=1e-6)
