import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fedcxr.cli import main
from fedcxr.config.loading import dump_config, load_config
from fedcxr.config.run import Recipe
from fedcxr.errors import ConfigError

SMALLEST = {"task": {"classes": ["normal", "tuberculosis"]}, "sites": {"a": {"data": "a.csv"}}}
UNLABELLED = "sites.b.labels=none"


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["round=3"], "`round`; did you mean `rounds`"),
        (["training.learning_rat=1"], "did you mean `training.learning_rate`"),
        (["learning_rate=1"], "did you mean `training.learning_rate`"),
        (["sites.a.lables=none"], "did you mean `sites.a.labels`"),
        (["dro.alfa=1"], "did you mean `dro.alpha`"),
        (["aggregation.method=fedavgg"], "'fedavg', 'fedprox'"),
        (["rounds=-1"], "`rounds`"),
        (["training.learning_rate=nan"], "finite"),
        (["rounds"], "key=value"),
        (["task.classes=[tb, TB]"], "twice"),
        (["model.encoder=hf-hub:someone/model"], "`model.encoder`"),
        ([UNLABELLED], "needs a `prevalence`.*scanner"),
        ([UNLABELLED, "sites.b.prevalence={tuberculosis: 5}"], "0.05"),
        ([UNLABELLED, "sites.b.prevalence={tb: 0.1}"], "not one of the classes"),
        ([UNLABELLED, "sites.b.prevalence=0.1"], "shares as in"),
    ],
)
def test_a_mistake_names_its_key_and_remedy(overrides, words):
    with pytest.raises(ConfigError, match=words):
        load_config(SMALLEST, overrides)


def test_yaml_is_read_as_it_was_meant(tmp_path):
    path = tmp_path / "run.yaml"
    path.write_text(
        "task: {classes: [no, yes]}\n"
        "sites:\n  007: {data: films, label_map: {010: no, 1.10: yes, other: null}}\n"
        "training: {learning_rate: 1e-4}\nwarm_start: yes\naggregation: {method: FedProx}\n"
    )
    config = load_config(path)
    assert config.task.classes == ("no", "yes")
    assert config.sites["007"].label_map == {"010": "no", "1.10": "yes", "other": None}
    assert config.sites["007"].data == tmp_path / "films"
    assert (config.training.learning_rate, config.aggregation.proximal_weight) == (1e-4, 0.01)
    path.write_text(path.read_text() + "warm_start: no\n")
    with pytest.raises(ConfigError, match="line 7: 'warm_start' is given twice"):
        load_config(path)


def test_a_given_value_beats_a_default_that_depends_on_others():
    scratch = load_config(SMALLEST, ["model.encoder=compact", "rounds=1"])
    assert (scratch.model.weights, scratch.rounds, scratch.training.unfrozen) == ("none", 1, 1)


def test_a_finder_is_trained_alone_unless_something_asks_for_fine_tuning():
    unlabelled = [UNLABELLED, "sites.b.prevalence=like-others"]
    alone = load_config(SMALLEST, unlabelled)
    assert alone.model.finder and not alone.training.fine_tune and alone.self_trains_in(1)
    for asking in ("alignment.method=mmd", "dro.groups=[class]", "training.learning_rate=1e-4"):
        both = load_config(SMALLEST, [*unlabelled, asking])
        assert both.model.finder and both.training.fine_tune
    for refusing in ("opacities=null", "opacities.share=0.5", "self_training=null", "rounds=0"):
        assert not load_config(SMALLEST, [*unlabelled, refusing]).model.finder
    assert not load_config(SMALLEST).model.finder
    with pytest.raises(ConfigError, match="trains only a"):
        load_config(SMALLEST, ["training.fine_tune=false"])
    with pytest.raises(ConfigError, match="learns from `opacities`"):
        load_config(SMALLEST, ["model.finder=true", "opacities=null"])


def test_opacities_are_painted_only_for_diseases_that_look_like_them():
    unlabelled = [UNLABELLED, "sites.b.prevalence=like-others"]
    assert load_config(SMALLEST, unlabelled).opacities.diseased == "tuberculosis"
    assert not load_config(SMALLEST, [*unlabelled, "task.classes=[normal, pneumothorax]"]).opacities
    assert not load_config(SMALLEST, [*unlabelled, "opacities=null"]).opacities
    assert load_config(SMALLEST, ["opacities.share=0.3"]).opacities.healthy == "normal"
    with pytest.raises(ConfigError, match="needs `healthy`"):
        load_config(SMALLEST, ["opacities.share=0.3", "task.classes=[a, b]"])


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("configs/*.yaml")), ids=lambda p: p.name
)
def test_examples_load_and_survive_being_resolved(path, tmp_path):
    config = load_config(path)
    (tmp_path / "resolved.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "resolved.yaml") == config


def test_what_sites_are_sent_cannot_name_a_path():
    assert "'path'" not in repr(Recipe.model_json_schema())


def test_a_config_error_is_one_message_and_loads_nothing_heavy(tmp_path, capsys):
    path = tmp_path / "run.yaml"
    path.write_text(yaml.safe_dump(SMALLEST | {"sed": 1}))
    assert main(["simulate", str(path)]) == 1
    assert capsys.readouterr().err == f"error: {path}: unknown key `sed`; did you mean `seed`?\n"
    code = (
        f"import sys, fedcxr.cli; fedcxr.cli.main(['simulate', {str(path)!r}]);"
        "print({'torch', 'ray', 'flwr', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
