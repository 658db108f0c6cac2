import numpy as np
import pytest
import torch
from PIL import Image

import fedcxr
from fedcxr import FedcxrError
from fedcxr.bundle import Bundle, Profile, profile_path
from fedcxr.config.loading import load_config
from fedcxr.protocol import Trained
from fedcxr_server.state import Start
from fedcxr_site.data.loading import load_site_data
from fedcxr_site.prediction import open_model
from fedcxr_site.runner import Runner
from fedcxr_site.state import Learnt, SiteState
from tests.runs import TINY_BATCH_NORM, digest, read_table, rounds, save_table, weights

EXACT = {"aggregation.compression": False}
FULL_BATCH_SGD = EXACT | {
    "training.optimiser": "sgd",
    "training.batch_size": 1000,
    "training.local_steps": 1,
    "training.augmentation": 0,
    "training.weight_decay": 0,
    "training.learning_rate": 0.01,
    "training.schedule": "constant",
    "site_standardisation": False,
}


def pooled_step(run, film_weights):
    """The weights after one step of gradient descent on all sites' training films together."""
    config = load_config(run.path / "config.yaml")
    runner = open_model(Bundle.load(run.path), None)
    images, labels, sexes = [], [], []
    for site in config.sites.values():
        data = load_site_data(
            site,
            classes=config.task.classes,
            labels="train",
            size=32,
            split=config.split,
            seed=0,
            threads=1,
        )
        rows = data.rows("train")
        images.append(runner.tensor(data.images, rows))
        labels += data.labels[rows].tolist()
        sexes += data.columns["sex"][rows].tolist()
    logits = runner.network(torch.cat(images)).logits
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")
    (losses * torch.tensor(film_weights(np.array(labels), np.array(sexes)))).sum().backward()
    return {name: (-0.01 * p.grad).numpy() for name, p in runner.network.named_parameters()}


def assert_moved_by(before, after, step):
    moved = np.concatenate(
        [(weights(after)[name] - weights(before)[name]).ravel() for name in step]
    )
    expected = np.concatenate([change.ravel() for change in step.values()])
    assert np.linalg.norm(moved - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold"])
def test_a_federated_step_equals_the_pooled_step(simulate, method):
    settings = FULL_BATCH_SGD | {"aggregation.method": method}
    first, second = simulate(settings | {"rounds": 1}), simulate(settings | {"rounds": 2})
    balanced = pooled_step(first, lambda labels, _: 1 / (2 * np.bincount(labels)[labels]))
    assert_moved_by(first, second, balanced)


def test_a_federated_dro_step_equals_the_pooled_step(simulate):
    settings = FULL_BATCH_SGD | {"dro": {"groups": ["sex"], "step_size": 5, "alpha": 0.05}}
    settings["training.class_weights"] = "none"
    first, second = simulate(settings | {"rounds": 1}), simulate(settings | {"rounds": 2})
    group_weights = first.summary["dro"]["weights"]
    assert abs(group_weights["sex=F"] - 0.5) > 0.01

    def by_group(_, sexes):
        return [group_weights[f"sex={sex}"] / (sexes == sex).sum() for sex in sexes]

    assert_moved_by(first, second, pooled_step(first, by_group))


@pytest.mark.parametrize(
    "method",
    [
        {"aggregation": {"method": "fedprox", "proximal_weight": 0}},
        {"alignment": {"method": "mmd", "weight": 0}},
        {"alignment": {"method": "adversarial", "weight": 0}},
        {"training.loss": "focal", "training.focal_gamma": 0},
        {"opacities": {"healthy": "clear", "diseased": "opacity", "share": 0}},
    ],
    ids=str,
)
def test_a_method_at_zero_weight_equals_fedavg(simulate, method):
    assert digest(simulate(method)) == digest(simulate())


def test_every_method_changes_the_result_and_they_compose(simulate):
    methods = [
        {},
        {"aggregation.method": "fedadam"},
        {"aggregation.method": "scaffold"},
        {"aggregation.proximal_weight": 10},
        {"training.loss": "focal"},
        {"training.schedule": "constant"},
        {"alignment.method": "mmd"},
        {"alignment.method": "adversarial"},
        {"opacities": {"healthy": "clear", "diseased": "opacity"}},
        {"dro": {"groups": ["site", "class"]}},
        {"model.segmentation": True},
    ]
    together = {key: value for method in methods for key, value in method.items()}
    runs = [simulate(method) for method in (*methods, together)]
    assert len({digest(run) for run in runs}) == len(runs)
    assert rounds(runs[-1])[-1]["alignment_loss"].keys() == {"north", "south", "west"}


def test_batch_norm_statistics_follow_the_policy(simulate):
    name = "encoder.body.bn1.running_var"
    runs = {
        policy: simulate(
            TINY_BATCH_NORM | {"training.batch_norm": policy, "aggregation.method": "fedadam"}
        )
        for policy in ("frozen", "shared", "per-site")
    }
    assert (weights(runs["frozen"])[name] == 1).all()
    first = Start.load(runs["shared"].path / "checkpoint" / "start.safetensors").weights[name]
    shared = weights(runs["shared"])[name]
    assert (shared != first).all() and (shared > 0).all()
    assert (weights(runs["per-site"])[name] == first).all()
    north, south = (
        Profile.load(profile_path(runs["per-site"].path, s)) for s in ("north", "south")
    )
    assert not np.allclose(north.tensors[name], south.tensors[name])


def test_training_that_only_harms_stops_early_and_keeps_the_warm_start(simulate):
    ruinous = {"selection": {"patience": 2, "method": "loss"}, "training.learning_rate": 0.05}
    run, warm = simulate(ruinous | {"rounds": 20}), simulate({"rounds": 0})
    assert (run.summary["rounds"], run.summary["chosen_round"]) == (2, 0)
    assert digest(run) == digest(warm)
    for site, figures in run.summary["sites"].items():
        assert figures | {"sent": None} == warm.summary["sites"][site] | {"sent": None}


def test_the_chosen_round_is_the_best_on_validation(simulate):
    run = simulate({"selection": {}, "rounds": 4, "training.learning_rate": 5e-4})
    means = [
        np.mean([s["auroc"] for s in line["validation"].values() if s["auroc"] is not None])
        for line in rounds(run)
    ]
    assert means[run.summary["chosen_round"]] == pytest.approx(max(means))


def test_the_average_is_of_the_later_rounds(simulate):
    steady = EXACT | {"training.schedule": "constant"}
    later = [weights(simulate(steady | {"rounds": number})) for number in (2, 3, 4)]
    average = weights(simulate(steady | {"rounds": 4, "selection.method": "average"}))
    for name in average:
        np.testing.assert_allclose(average[name], np.mean([w[name] for w in later], 0), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("bias", "complaint"),
    [(np.full(2, np.nan, np.float32), "non-finite"), (np.zeros(3, np.float32), "shape")],
)
def test_a_bad_update_is_rejected_naming_site_and_tensor(simulate, wiretap, bias, complaint):
    def spoil(request, reply):
        if isinstance(reply, Trained) and request.site == "south":
            change = reply.update.change | {"head.bias": bias}
            return reply.replace(update=reply.update.replace(change=change))
        return reply

    wiretap.tamper = spoil
    with pytest.raises(FedcxrError) as refusal:
        simulate()
    assert all(word in str(refusal.value) for word in ("south", "head.bias", complaint))


def test_faults_stop_a_run_unless_skipped_and_then_are_counted(simulate, tables, tmp_path):
    films = read_table(tables["west"])
    films.loc[4, "label"] = "opacty"
    faulty = {"sites.west.data": save_table(films, tmp_path / "west.csv")}
    with pytest.raises(FedcxrError, match=r"(?s)west.*row 6.*opacty"):
        simulate(faulty, out=tmp_path / "run")
    run = simulate(faulty | {"sites.west.skip_faults": True}, out=tmp_path / "run")
    assert run.summary["sites"]["west"]["left_out"] == {"unknown label": 1}


def test_a_class_from_one_site_is_reported(simulate, tables, tmp_path):
    films = read_table(tables["west"]).assign(label="third")
    table = save_table(films, tmp_path / "west.csv")
    run = simulate({"sites.west.data": table, "task.classes": ["clear", "opacity", "third"]})
    assert run.summary["single_site_classes"] == {"third": "west"}
    assert run.summary["sites"]["west"]["test"]["auroc"] is None
    south = fedcxr.predict(run, tables["south"], site="south")
    among_seen = south.p_opacity / (south.p_opacity + south.p_clear)
    assert among_seen.mean() == pytest.approx(0.35, abs=0.05) and south.p_third.mean() > 1e-3


def test_lungs_are_learnt_from_one_site_and_drawn_at_another(simulate, tables, tmp_path):
    run = simulate(
        {
            "model": {"encoder": "compact", "image_size": 64, "segmentation": True},
            "sites": {
                "north": {"data": str(tables["north"])},
                "west": {
                    "data": str(tables["west"]),
                    "labels": "evaluate-only",
                    "prevalence": "like-others",
                },
            },
            "self_training": None,
            "rounds": 3,
            "training.local_steps": 25,
        }
    )
    assert run.summary["sites"]["west"]["dice"]["mean"] > 0.75
    assert {site for line in rounds(run) for site in line["contributors"]} == {"north"}

    truth = read_table(tables["west"]).iloc[0]
    drawn = fedcxr.predict(run, truth.image, site="west", masks=tmp_path, overlays=tmp_path).iloc[0]
    agreement = np.asarray(Image.open(drawn["mask"])) == np.asarray(Image.open(truth["mask"]))
    assert agreement.mean() > 0.85
    assert Image.open(drawn["overlay"]).mode == "RGB"


def test_scaffolds_corrections_cancel_as_the_shares_change(simulate, wiretap):
    run = simulate(EXACT | {"aggregation.method": "scaffold", "dro.groups": ["site"], "rounds": 3})
    shares = rounds(run)[2]["group_weights"]
    last = [(ask, reply) for ask, reply in wiretap if isinstance(reply, Trained) and reply.update][
        -3:
    ]
    mean = sum(
        shares[f"site={ask.site}"] * reply.update.control["head.bias"] for ask, reply in last
    )
    sent = [ask for ask, reply in wiretap if isinstance(reply, Trained)][-1].control["head.bias"]
    np.testing.assert_allclose(sent, mean, atol=1e-6)


def test_a_group_that_is_seldom_drawn_still_moves(simulate):
    run = simulate({"dro.groups": ["sex", "class"], "training.local_steps": 1})
    assert all(weight != pytest.approx(0.25) for weight in run.summary["dro"]["weights"].values())


def use_half_precision(monkeypatch):
    build = Runner.__init__

    def in_half_precision(runner, *arguments):
        build(runner, *arguments)
        runner.mixed_precision = True

    monkeypatch.setattr(Runner, "__init__", in_half_precision)


def test_mixed_precision_takes_nearly_the_same_step(simulate, monkeypatch):
    """A GPU's half-precision path, driven on whatever device there is."""
    settings = FULL_BATCH_SGD | {"rounds": 1, "model.segmentation": True}
    settings |= {"aggregation.method": "scaffold", "training.batch_size": 16}
    start, full = weights(simulate(settings | {"rounds": 0})), weights(simulate(settings))
    use_half_precision(monkeypatch)
    half = weights(simulate(settings))

    def distance(one, other):
        return np.sqrt(sum(np.square(one[name] - other[name]).sum() for name in one))

    assert distance(half, full) < 0.2 * distance(full, start)


def test_an_untrained_encoders_loss_does_not_explode_when_its_statistics_move(simulate):
    untrained = {"encoder": "mobilenetv3_small_100", "weights": "none", "image_size": 64}
    run = simulate({"model": untrained, "rounds": 3, "training.local_steps": 10})
    losses = [scores["loss"] for line in rounds(run) for scores in line["validation"].values()]
    assert len(losses) >= 4 and max(losses) < 3


def test_the_loss_scale_grows_again_over_rounds_that_are_each_too_short(simulate, monkeypatch):
    use_half_precision(monkeypatch)
    monkeypatch.setattr("fedcxr_site.trainer._STEPS_TO_DOUBLE", 4)
    run = simulate({"rounds": 2, "training.local_steps": 3})
    learnt = SiteState.load(run.path / "sites" / "north" / "state.safetensors").learnt
    assert (learnt.loss_scale, learnt.steps_at_scale) == (2 * Learnt().loss_scale, 2)
