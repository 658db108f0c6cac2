import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedcxr
from fedcxr.bundle import Bundle, Profile, profile_path
from fedcxr.methods.self_training import refit_classifier
from fedcxr.protocol import Train
from fedcxr_site.data.loading import load_films
from fedcxr_site.prediction import open_model
from tests.runs import digest, profiles, read_table, save_table, weights

FINDER = {
    "model.finder": True,
    "training.fine_tune": False,
    "training.batch_norm": "frozen",
    "opacities": {"healthy": "clear", "diseased": "opacity"},
    "sites.west.labels": "evaluate-only",
    "sites.west.prevalence": "like-others",
}


def test_rounds_move_the_finder_alone_and_every_site_trains_it(simulate, wiretap):
    before, after = weights(simulate(FINDER | {"rounds": 0})), weights(simulate(FINDER))
    moved = {name for name in before if (before[name] != after[name]).any()}
    assert moved and all(name.startswith("finder.") for name in moved)
    assert after["head.weight"][:, -1] == pytest.approx([-1, 1])
    trained = [(asked.site, reply.update) for asked, reply in wiretap if isinstance(asked, Train)]
    movers = {site for site, up in trained if up and up.change["finder.markers.0.bias"].any()}
    assert movers == {"north", "south", "west"}


def test_the_targets_labels_reach_neither_the_finder_nor_its_refit(simulate, tables, tmp_path):
    films = read_table(tables["west"])
    shuffled = films.assign(label=np.random.default_rng(0).permutation(films.label))
    true = simulate(FINDER)
    wrong = simulate(FINDER | {"sites.west.data": save_table(shuffled, tmp_path / "west.csv")})
    assert digest(true) == digest(wrong) and profiles(true) == profiles(wrong)
    own = Profile.load(profile_path(true.path, "west")).tensors["head.weight"]
    assert abs(np.corrcoef(own[1], weights(true)["head.weight"][1])[0, 1]) < 0.9999  # refitted


def test_adapting_refits_as_taking_part_does(simulate, tables, tmp_path):
    table = save_table(read_table(tables["west"]).assign(split="train"), tmp_path / "west.csv")
    stated = {"sites.west.data": table, "sites.west.prevalence": {"opacity": 0.5}}
    run = simulate(FINDER | stated | {"split.validation": 0, "split.test": 0})
    fedcxr.adapt(run, table, site="new", prevalence={"opacity": 0.5})
    pd.testing.assert_frame_equal(*(fedcxr.predict(run, table, site=s) for s in ("west", "new")))


def test_a_site_with_too_few_healthy_patients_leaves_the_finder_alone(
    simulate, tables, tmp_path, wiretap
):
    films = read_table(tables["south"])
    few = pd.concat([films[films.label == "opacity"], films[films.label == "clear"].head(5)])
    simulate(FINDER | {"sites.south.data": save_table(few, tmp_path / "south.csv")})
    updates = [r.update for q, r in wiretap if isinstance(q, Train) and q.site == "south"]
    assert updates[0] and not any(change.any() for change in updates[0].change.values())


def test_the_finder_composes_with_the_other_methods(simulate):
    settings = {
        "training.fine_tune": True,
        "aggregation": {"method": "scaffold", "proximal_weight": 0.1},
        "alignment.method": "adversarial",
        "dro.groups": ["class"],
        "evaluation.local_baseline": True,
    }
    before, after = (weights(simulate(FINDER | settings | {"rounds": n})) for n in (0, 2))
    moved = {name.partition(".")[0] for name in before if (before[name] != after[name]).any()}
    assert moved == {"encoder", "finder", "head"}


def test_a_finder_that_saw_only_paint_finds_real_tuberculosis(real_data, tmp_path):
    table = real_data / "cohorts/montgomery/manifest.csv"
    config = {
        "task": {"classes": ["normal", "tuberculosis"]},
        "sites": {"montgomery": {"data": table}},
        "model": {"finder": True, "image_size": 160},
        "rounds": 4,
        "evaluation": {"local_baseline": False},
        "simulation": {"workers": 0, "threads": 1},
    }
    run = fedcxr.simulate(config, out=tmp_path / "run")
    labels = pd.read_csv(table).set_index("image").label
    films = load_films(table, size=160, threads=1)
    pooled = open_model(Bundle.load(run.path), None).pooled(films.images, np.arange(len(labels)))
    assert roc_auc_score(labels[list(films.names)] != "normal", pooled[:, -1]) > 0.75


def test_refitting_finds_the_structure_behind_noisy_guesses():
    random = np.random.default_rng(0)
    labels = np.arange(400) % 2
    features = random.standard_normal((400, 50)) + 0.5 * labels[:, None]
    logits = np.outer(labels + random.standard_normal(400), [-0.5, 0.5])
    share, weight = refit_classifier(features, logits, np.array([0.5, 0.5]), 0.7)
    before, after = np.diff(logits)[:, 0], np.diff(share * logits + features @ weight.T)[:, 0]
    assert roc_auc_score(labels, after) > roc_auc_score(labels, before) + 0.1
    assert after.std() == pytest.approx(before.std())

    share, weight = refit_classifier(features, logits, np.array([0.98, 0.02]), 0.7)
    assert share == 1 and not weight.any()  # Six guessed cases are too few to learn from.
