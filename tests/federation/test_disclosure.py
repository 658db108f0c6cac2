"""Nothing that is withheld follows from what is released."""

import numpy as np
import pytest

from fedcxr.aggregates import Aggregate
from fedcxr.config.policy import Policy
from fedcxr.protocol import Finished
from fedcxr.records import walk
from fedcxr_site.disclosure import Disclosure
from tests.runs import read_table, save_table


@pytest.mark.parametrize("seed", range(4))
def test_what_is_left_over_is_nobody_or_enough(seed):
    random, shown_any = np.random.default_rng(seed), 0
    for _ in range(50):
        patients = random.integers(size := random.integers(15, 120), size=size)
        labels, wards = (random.choice(n, size, p=random.dirichlet(np.ones(n))) for n in (3, 4))

        def is_safe(films, minimum, patients=patients):
            return not 0 < len(set(patients[films])) < minimum

        allowed = Disclosure(labels, patients, Policy())
        assert is_safe(~np.isin(labels, allowed.classes), 3)
        groups = allowed.groups({"ward": wards.astype(str)}).get("ward", {})
        assert all(films.any() and is_safe(films, 10) for films in groups.values())
        assert is_safe(~np.isin(wards.astype(str), list(groups)), 10) or not groups
        shown = allowed.classes_by_group(groups)
        for name, classes in shown.items():
            assert is_safe(groups[name] & ~np.isin(labels, classes), 3)
            shown_any += len(classes)
            for label in classes:
                rest = ~np.isin(wards.astype(str), [g for g in groups if label in shown[g]])
                assert is_safe(groups[name] & (labels == label), 3)
                assert is_safe(rest & (labels == label), 3) and is_safe(rest & (labels != label), 3)
    assert shown_any > 20


def test_a_small_group_takes_the_next_smallest_with_it_and_an_echo_is_withheld():
    allowed = Disclosure(np.arange(60) % 2, np.arange(60), Policy())
    ward = np.repeat(["a", "b", "c"], [40, 17, 3])
    columns = {
        "ward": ward,
        "echo": np.repeat(["x", "y"], [41, 19]),
        "other": np.tile(["p", "p", "q", "q"], 15),
    }
    released = {column: list(groups) for column, groups in allowed.groups(columns).items()}
    assert released == {"ward": ["a"], "other": ["p", "q"]}


def counts_before_finishing(wiretap):
    return [
        (path, part.patients, getattr(part, "films", None))
        for request, reply in wiretap
        for path, part in walk(reply.operating if isinstance(reply, Finished) else reply)
        if request.site == "west" and isinstance(part, Aggregate)
    ]


@pytest.mark.parametrize("withheld", ["class", "group"])
def test_counts_are_the_same_whatever_the_size_of_what_is_withheld(
    simulate, wiretap, tables, tmp_path, withheld
):
    films, seen = read_table(tables["west"]).assign(split="train", ward="main"), []
    settings = {"alignment.method": "mmd", "dro.groups": ["ward"], "split.validation": 0}
    for size in (2, 7):
        if withheld == "class":
            changed = films[(films.label == "clear") | (films.index < size)]
        else:
            changed = films.assign(ward=np.where(films.index < size, "rare", "main"))
        wiretap.clear()
        table = save_table(changed, tmp_path / f"{size}.csv")
        simulate(settings | {"sites.west.data": table, "training.local_steps": 1})
        seen.append(counts_before_finishing(wiretap))
    assert seen[0] == seen[1] and len(seen[0]) > 15


def test_the_plain_auroc_leaves_out_the_classes_that_are_withheld(simulate, tables, tmp_path):
    films = read_table(tables["north"])
    films["split"] = np.where(films.index < 30, "test", "train")
    films["label"] = np.where(films.index % 2, "clear", "opacity")
    films.loc[[0, *range(30, 45)], "label"] = "third"
    sites = {"north": {"data": save_table(films, tmp_path / "north.csv")}}
    settings = {"sites": sites, "task.classes": ["clear", "opacity", "third"], "rounds": 0}
    north = simulate(settings | {"split.validation": 0}).summary["sites"]["north"]
    assert len(north["performance"]["classes"]) == 1
    assert north["test"]["auroc"] == north["performance"]["auroc"]["value"]
