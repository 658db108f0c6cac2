import json

import numpy as np
import pandas as pd
import pytest

import fedcxr
from fedcxr.cli import main
from fedcxr.config.study import BASELINES
from fedcxr.experiments.studies import workbench
from fedcxr.experiments.studies.folder import StudyFolder
from fedcxr_server.run_folder import RunFolder
from tests.runs import digest, read_table, save_table, weights

SHORT = {"rounds": 1, "training.local_steps": 1}
DESIGN = {
    "seeds": 1,
    "variants": {"plain": {}, "@larger": {"model.image_size": 40, "rounds": 0}},
    "baselines": dict.fromkeys(BASELINES, SHORT),
}


@pytest.fixture(scope="module")
def study(shared, tmp_path_factory):
    return fedcxr.study_compare(shared | {"study": DESIGN}, out=tmp_path_factory.mktemp("compare"))


def summary(run):
    return json.loads((run / "summary.json").read_text())


def aurocs(table, *keys):
    return table.query("metric == 'auroc'").set_index(list(keys)).estimate


def test_a_variant_is_the_run_that_simulate_makes_and_predict_uses(shared, study, tmp_path):
    run = fedcxr.simulate(shared, out=tmp_path / "run", overrides=["evaluation.local_baseline=no"])
    assert digest(run) == digest(study.path / "runs" / "1-plain" / "seed-0")
    scores = aurocs(study.tables["summary"], "method", "site")["plain"]
    for name, site in run.summary["sites"].items():
        assert scores[name] == pytest.approx(site["test"]["auroc"])
    assert scores[""] == pytest.approx(scores[["north", "=south"]].mean())

    tested = pd.read_csv(study.path / "splits" / "seed-0.csv").query("site == 'north'")
    table = save_table(tested.query("split == 'test'")[["image"]], tmp_path / "films.csv")
    predicted = fedcxr.predict(study.path / "runs" / "1-plain" / "seed-0", table, site="north")
    ours = StudyFolder(study.path).result("1-plain-seed-0")["north"]
    np.testing.assert_allclose(ours[:, 1], predicted.p_opacity, atol=1e-6)


def test_each_baseline_trains_on_what_it_should(study):
    def films(*parts):
        sites = summary(study.path.joinpath("runs", *parts))["sites"]
        return {name: site["splits"]["train"]["films"] for name, site in sites.items()}

    both = films("4-fedavg", "seed-0")
    north, south = ({name: both[name]} for name in ("north", "=south"))
    assert both == north | south
    assert films("3-local-only", "1-north", "seed-0") == north
    assert films("5-pooled", "seed-0") == {"pooled": sum(both.values())}
    tuned = ("6-fine-tuning", "1-north", "seed-0")
    assert [films(*tuned, f"stage-{n}") for n in (1, 2)] == [{"pooled": both["=south"]}, north]
    assert [films("7-sequential", "seed-0", f"stage-{n}") for n in (1, 2)] == [north, south]

    # One step of Adam moves a weight by the learning rate, so the second stage began at the first.
    stages = study.path / "runs" / "7-sequential" / "seed-0"
    first, second = (weights(stages / f"stage-{n}")["head.weight"] for n in (1, 2))
    assert 0 < np.abs(second - first).max() < 1.1e-4 < np.abs(first).max() / 10


def test_differences_are_paired_and_the_matrix_holds_the_local_models(study):
    scores = aurocs(study.tables["summary"], "method", "site")
    gains = aurocs(study.tables["differences"], "method", "versus", "site")
    assert {("@larger", "pooled", "<script>"), ("fine-tuning", "plain", "")} <= {*gains.index}
    for (method, versus, site), gain in gains.items():
        assert gain == pytest.approx(scores[method, site] - scores[versus, site])
    assert ("local-only", "<script>") not in scores.index
    matrix = aurocs(study.tables["matrix"], "trained_at", "tested_at")
    assert len(matrix) == 2 * 3 and matrix["north", "north"] == scores["local-only", "north"]
    assert {*pd.read_csv(study.path / "summary.csv").method} >= {"'@larger", "plain"}
    assert "<script>" not in (study.path / "report.html").read_text()


def test_a_run_that_was_cut_short_resumes_to_the_same_model(shared, study, tmp_path, monkeypatch):
    def save_and_stop(folder, state):
        save(folder, state)
        if folder.path.name == "stage-2" and state.round == 0:
            raise KeyboardInterrupt

    save, design = RunFolder.save, {"seeds": 1, "baselines": {"sequential": SHORT}}
    config = shared | {"study": design | {"variants": {"first": {"rounds": 0}}}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "save", save_and_stop)
        fedcxr.study_compare(config, out=tmp_path)
    jobs, do = [], workbench.Workbench.do
    monkeypatch.setattr(workbench.Workbench, "do", lambda *both: jobs.append(both) or do(*both))
    fedcxr.study_compare(config, out=tmp_path, resume=True)
    assert len(jobs) == 1
    resumed = digest(tmp_path / "runs" / "2-sequential" / "seed-0" / "stage-2")
    assert resumed == digest(study.path / "runs" / "7-sequential" / "seed-0" / "stage-2")


def test_a_site_with_one_class_is_left_out_of_what_it_cannot_do(shared, tmp_path, capsys):
    films = read_table(shared["sites"]["=south"]["data"]).query("label == 'clear'")
    sites = {
        "north": shared["sites"]["north"],
        "well": {"data": save_table(films, tmp_path / "t.csv")},
    }
    design = {"seeds": 2, "baselines": ["local-only"]}
    shared = shared | {"task": {"classes": ["opacity", "clear"]}}  # the cases first, for once
    config = tmp_path / "study.yaml"
    config.write_text(json.dumps(shared | {"sites": sites, "rounds": 0, "study": design}))
    assert main(["study", "compare", str(config), "--out", str(tmp_path / "out")]) == 0
    assert "less fedcxr" in capsys.readouterr().out
    assert "well has too few patients" in (tmp_path / "out" / "report.html").read_text()
    scores = aurocs(
        pd.read_csv(tmp_path / "out" / "summary.csv").fillna({"site": ""}), "method", "site"
    )
    at_well = pd.read_csv(tmp_path / "out" / "summary.csv").query("site == 'well'")
    assert at_well.set_index("metric").estimate.isna()[["sensitivity", "accuracy"]].tolist() == [
        True,
        False,
    ]
    assert np.isnan(scores["fedcxr", "well"]) and scores["fedcxr", ""] == scores["fedcxr", "north"]
