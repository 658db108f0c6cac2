"""What the report and the model card say."""

import re
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

import fedcxr
from fedcxr import FedcxrError
from fedcxr.cli import main
from fedcxr.experiments import demo
from tests.report.pages import HOSTILE, RELEASED, Stored, figure, words


def test_a_run_ends_with_its_report(run):
    said, stored = words(run / "report.html"), Stored(run)
    assert said.index("Does it work at each site?") < said.index("AUROC at each site")
    for chart in ("Validation AUROC", "Training loss", "(MMD)", "Group weights (DRO)"):
        assert chart in said
    assert "There is no AUROC for west (it has no labels)" in said
    assert "stated prevalence (normal 70.0%, tuberculosis 30.0%)" in said
    assert re.search(r"border alone predicts the label at <script> \(AUROC [\d.]+\)\. ", said)
    assert f"{stored.sites['north']['sent']['replies']['Trained']['numbers']:,} numbers" in said
    gain = stored.sites["north"]["baseline"]["auroc_gain"]
    assert "({low:+.3f} to {high:+.3f})".format(**gain).replace("-", "−") in said
    for name in ("report.html", "model-card.md"):
        assert str(run.parent) not in (run / name).read_text()


def test_three_files_give_the_same_report_without_torch(run, tmp_path):
    Stored(run).report(tmp_path / "run").unlink()
    program = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, fedcxr_site=None, flwr=None);"
        "from fedcxr.cli import main; sys.exit(main())"
    )
    subprocess.run([sys.executable, "-c", program, "report", tmp_path / "run"], check=True)
    for name in ("report.html", "model-card.md"):
        assert (tmp_path / "run" / name).read_bytes() == (run / name).read_bytes()


def test_a_run_of_the_first_release_claims_no_more_than_it_holds(tmp_path):
    said = words(fedcxr.report(shutil.copytree(RELEASED, tmp_path / "old")))
    assert "runs from 0.89 at clinic to 1.00 at rural" in said
    assert "holds no intervals" in said and "kept no tally" in said
    assert "clearly" not in said


def test_the_demo_is_called_synthetic(run, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "write_site", lambda *_: None)
    stored = Stored(RELEASED)
    for name, site in demo.demo_config()["sites"].items():
        stored.config["sites"][name]["data"] = str(site["data"])
    assert "The films are synthetic" in words(stored.report(tmp_path))
    assert "synthetic" not in words(run / "report.html")


@pytest.mark.parametrize(
    ("gain", "verdict", "at_north"),
    [
        (figure(0.05, 0.01, 0.09), "Yes, on average.", "It is clearly higher at north."),
        (figure(0.05, -0.01, 0.11), "This run cannot tell.", "At no single site"),
        (figure(-0.05, -0.09, -0.01), "No, on average.", "It is clearly lower at north."),
    ],
)
def test_only_an_interval_makes_a_gain_clear(run, tmp_path, gain, verdict, at_north):
    stored = Stored(run)
    stored.summary["overall"]["auroc_gain"] = stored.sites["north"]["baseline"]["auroc_gain"] = gain
    stored.sites["north"]["baseline"]["accuracy_gain"] = figure(-0.1, -0.2, -0.04)
    stored.sites["<script>"]["baseline"] = None
    said = words(stored.report(tmp_path))
    assert f"Was federating worth it? {verdict}" in said
    assert at_north in said
    assert "accuracy is clearly lower at north" in said


def test_failing_sites_groups_and_lone_classes_are_in_the_summary(run, tmp_path):
    stored = Stored(run)
    north = stored.sites["north"]
    north["performance"]["auroc"] = figure(0.42, 0.3, 0.55)
    north["groups"]["sex"]["F"]["auroc"] = figure(0.1, 0.05, 0.2)
    north["groups"]["sex"]["M"]["auroc"] = figure(0.9, 0.8, 0.95)
    north["triage"]["verdict"], stored.sites["<script>"]["triage"]["verdict"] = "missed", "met"
    north["performance"]["ece_debiased"] = figure(0.2, 0.1, 0.3)
    for name in ("north", "<script>"):
        del stored.sites[name]["performance"]["classes"]["tuberculosis"]
    stored.summary["single_site_classes"] = {"tuberculosis": "north"}
    said = words(stored.report(tmp_path)).partition("Results by site")[0]
    assert "below chance at north" in said and "not shown to be at north" in said
    assert "AUROC is clearly lower for sex F at north than" in said
    assert "met at <script>; missed at north" in said
    assert "tuberculosis comes from north alone" in said
    assert "No site could measure how well it tells tuberculosis" in said
    assert "They are clearly off at north" in said


def test_what_is_unknown_is_said_to_be(run, tmp_path):
    stored = Stored(run)
    evidence = ("test", "performance", "groups", "curves", "baseline", "triage", "shortcut")
    for site in stored.sites.values():
        site |= dict.fromkeys(evidence)
    stored.config["sites"]["east"] = {}
    stored.summary |= {"unfinished_sites": ["east", "north"], "mean_test_auroc": None}
    stored.summary["overall"] = dict.fromkeys(stored.summary["overall"])
    stored.rounds[1]["training_loss"]["north"] = None
    stored.rounds[2]["absent"] = {"north": "cannot use its data"}
    report = stored.report(tmp_path)
    said = words(report)
    assert "no site has an AUROC" in said and "Site east was invited and never joined" in said
    assert "north not estimated: it missed the end of the run" in said
    assert "<script> not estimated: too few test patients" in said
    assert "Site north missed 1 round: it cannot use its data" in said
    assert not re.search(r"\b(None|nan)\b", said)
    assert not re.search(r"\d\.\d\d", said.partition("The model is")[0])
    assert 'class="span"' not in report.read_text()


def test_withheld_groups_are_shown_as_unchecked(run, tmp_path):
    stored = Stored(run)
    withheld = stored.sites["north"]["groups"]["sex"].pop("M")
    stored.sites["<script>"]["groups"] = {}
    said = words(stored.report(tmp_path))
    assert f"the rest {withheld['films']} films not estimated: withheld" in said
    assert "no figures by sex from <script>" in said


def test_ct_is_reported_as_scans(run, tmp_path):
    stored = Stored(run)
    stored.config["task"]["modality"], stored.config["opacities"] = "ct", None
    stored.config["model"]["volume"] = {"depth": 8}
    said = words(stored.report(tmp_path)) + (tmp_path / "model-card.md").read_text()
    assert "chest CT scans" in said and "8 × 32 × 32" in said
    assert not re.search("film|X-ray", said)


def test_the_model_card_has_its_sections_and_keeps_names_as_text(crowded):
    card = (crowded.parent / "model-card.md").read_text()
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert set(HOSTILE) <= {child.content for child in inline}
    assert re.findall("^## (.*)", card, re.M) == [
        "Model details",
        "Intended use",
        "Factors",
        "Metrics",
        "Training data",
        "Evaluation data",
        "Quantitative analyses",
        "Ethical considerations",
        "Caveats and recommendations",
    ]


def test_the_summary_of_a_hundred_sites_stays_short(crowded):
    assert len(words(crowded).partition("Results by site")[0].split()) < 450


def test_a_wrong_folder_gets_a_remedy(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 1
    assert "Give the folder of a finished run" in capsys.readouterr().err
    stored = Stored(RELEASED)
    stored.summary = {"format_version": 99}
    with pytest.raises(FedcxrError, match="newer fedcxr"):
        stored.report(tmp_path)
    (tmp_path / "summary.json").write_text('{"format_version": 1, "cla')
    with pytest.raises(FedcxrError, match=r"summary\.json is damaged"):
        fedcxr.report(tmp_path)
