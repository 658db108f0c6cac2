import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fedcxr.config.study import BASELINES, load_compare, load_transfer
from fedcxr.errors import ConfigError
from fedcxr.experiments.pooled import split_pooled

RUN = {"task": {"classes": ["normal", "pneumonia"]}, "sites": {"a": {"data": "a"}, "b": None}}
EXAMPLES = sorted(Path(__file__).parents[2].glob("configs/studies/*.yaml"))


def compare(**study):
    return load_compare(RUN | {"study": study}, (), split_pooled)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_load(path):
    load = load_transfer if "transfer" in path.name else load_compare
    cohorts = {site.data.parents[1] for site in load(path, (), split_pooled).shared.sites.values()}
    assert cohorts == {(path.parents[2] / "cohorts").resolve()}


def test_a_plain_run_config_is_a_study_with_every_baseline_and_no_adaptation():
    plan = compare()
    assert ([*plan.variants], tuple(plan.baselines)) == (["fedcxr"], BASELINES)
    assert not (
        plan.baselines["fedavg"].warm_start or plan.baselines["fedavg"].site_standardisation
    )
    assert plan.baselines["local-only"].policy.directions_allowed(100) == 100
    (config,) = load_transfer(RUN, (), split_pooled).architectures.values()
    assert (config.rounds, config.site_standardisation, config.self_training) == (0, False, None)


def test_variants_merge_with_the_shared_settings_and_get_their_own_defaults():
    run = RUN | {"training": {"batch_size": 4}, "dro": {"alpha": 1}}
    run["study"] = {
        "variants": {"nested": {"training": {"local_steps": 3}}, "off": {"dro": None}},
        "sweep": {"aggregation.method": ["fedavg", "fedprox"], "dro.groups": [["site", "sex"]]},
    }
    plan = load_compare(run, ["study.variants.off.rounds=7"], split_pooled)
    nested, off, _, fedprox = plan.variants.values()
    assert [*plan.variants][3] == "aggregation.method=fedprox, dro.groups=[site, sex]"
    assert (nested.training.batch_size, nested.training.local_steps) == (4, 3)
    assert (off.dro, off.rounds, fedprox.dro.alpha) == (None, 7, 1)
    assert fedprox.aggregation.proximal_weight > 0 == nested.aggregation.proximal_weight
    assert not any(config.dro for config in plan.baselines.values())


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"seed": 3}, "did you mean `study.seeds`"),
        ({"variants": {"x": {"round": 1}}}, "`study.variants.x`: unknown key `round`"),
        ({"variants": {"x": {"split.test": 0.3}}}, "`split` must be the same for all"),
        ({"variants": {"x": {"sites.a.data": "c"}}}, "their data, must be the same"),
        ({"variants": {"x": {"sites.c": {}}}}, "which `sites` there are"),
        ({"variants": {"x": {"rounds": 1, "rounds.many": 2}}}, "Cannot set rounds.many"),
        ({"variants": ["pooled"]}, "is taken"),
        ({"sweep": {"rounds": 3}}, "needs a list"),
        ({"sweep": {"rounds": []}}, "0 combinations"),
        ({"sweep": dict.fromkeys("abcdefghij", range(10))}, "between 1 and 500"),
        ({"baselines": ["local"]}, "list any of"),
        ({"reference": "best"}, "choose one of fedcxr, local-only"),
    ],
)
def test_mistakes_in_a_comparison_are_named(study, message):
    with pytest.raises(ConfigError, match=message):
        compare(**study)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sites.b.labels=evaluate-only", "two or more"),
        ("sites.b.labels=none", "no labels to score"),
        ("study.sizes=[8]", "at least 20"),
        ("study.holdout=4", "at least 6"),
        ("alignment.method=mmd", "set `study.adapt`"),
        ("study.architectures=resnet18", "needs a list"),
    ],
)
def test_mistakes_in_a_transfer_study_are_named(override, message):
    with pytest.raises(ConfigError, match=message):
        load_transfer(RUN, [override], split_pooled)


def test_a_mistake_loads_nothing_heavy(tmp_path):
    (path := tmp_path / "study.yaml").write_text(yaml.safe_dump(RUN | {"study": {"fold": 1}}))
    code = (
        f"import sys, fedcxr.cli; fedcxr.cli.main(['study', 'transfer', {str(path)!r}, '--out=x']);"
        "print({'torch', 'ray', 'flwr', 'numpy'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "set()"
    assert done.stderr == f"error: {path}: unknown key `study.fold`; did you mean `study.folds`?\n"


UNLABELLED = {"sites.c": {"labels": "evaluate-only", "prevalence": "like-others"}}


def test_a_finder_that_is_on_by_default_is_the_variants_alone():
    plan = load_compare(RUN, UNLABELLED, split_pooled)
    assert plan.variants["fedcxr"].model.finder
    assert (plan.baselines, plan.continuing) == (compare().baselines, compare().continuing)
    for changes in (UNLABELLED, {"study.adapt": True}):
        (config,) = load_transfer(RUN, changes, split_pooled).architectures.values()
        assert (config.rounds, config.model.finder) == (0, False)


@pytest.mark.parametrize("more", [{}, {"training.fine_tune": False}])
def test_a_finder_that_is_asked_for_leaves_every_baseline_able_to_learn(more):
    plan = load_compare(RUN, {"model.finder": True} | more, split_pooled)
    assert [name for name, one in plan.baselines.items() if not one.model.finder] == ["fedavg"]
    for config in (plan.baselines["fedavg"], *plan.continuing.values()):
        assert config.training.fine_tune


@pytest.mark.parametrize(
    "method", [{"model.finder": True}, {"alignment.method": "mmd"}, {"self_training": {}}]
)
def test_a_transfer_study_trains_the_method_that_it_is_asked_for(method):
    for changes, trains in (({}, True), ({"rounds": 0}, False)):
        plan = load_transfer(RUN, method | changes | {"study.adapt": True}, split_pooled)
        assert [config.rounds > 0 for config in plan.architectures.values()] == [trains]
