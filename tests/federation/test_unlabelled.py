import numpy as np
import pandas as pd
import pytest

import fedcxr
from fedcxr import FedcxrError
from fedcxr.cli import main
from tests.runs import TINY_BATCH_NORM, digest, profiles, read_table, save_table

UNLABELLED = {"sites.west.labels": "evaluate-only", "sites.west.prevalence": "like-others"}


@pytest.mark.parametrize("alignment", ["mmd", "adversarial"])
def test_labels_that_only_evaluate_touch_nothing_else(simulate, tables, tmp_path, alignment):
    films = read_table(tables["west"])
    shuffled = films.assign(label=np.random.default_rng(0).permutation(films.label))
    settings = UNLABELLED | {"rounds": 3, "alignment.method": alignment, "dro.groups": ["class"]}
    true = simulate(settings)
    wrong = simulate(settings | {"sites.west.data": save_table(shuffled, tmp_path / "west.csv")})
    absent = simulate(settings | {"sites.west.labels": "none"})
    assert digest(true) == digest(wrong) == digest(absent)
    assert profiles(true) == profiles(wrong) == profiles(absent)
    answers = [fedcxr.predict(run, tables["west"], site="west") for run in (true, wrong)]
    pd.testing.assert_frame_equal(*answers, check_exact=True)
    assert true.summary["sites"]["west"]["test"] != wrong.summary["sites"]["west"]["test"]
    assert absent.summary["sites"]["west"]["test"] is None


@pytest.mark.parametrize("extra", [{}, TINY_BATCH_NORM | {"training.batch_norm": "per-site"}])
def test_adapting_afterwards_equals_having_taken_part_in_silence(simulate, tables, tmp_path, extra):
    table = save_table(read_table(tables["west"]).assign(split="train"), tmp_path / "west.csv")
    west = {"data": table, "labels": "none", "prevalence": {"opacity": "20%"}}
    run = simulate(extra | {"sites.west": west, "self_training": None, "split.validation": 0})
    arguments = ["adapt", str(run.path), table, "--site", "new", "--prevalence", "opacity=0.2"]
    assert main(arguments) == 0
    inside, outside = (fedcxr.predict(run, table, site=site) for site in ("west", "new"))
    pd.testing.assert_frame_equal(inside, outside)
    assert outside.p_opacity.mean() == pytest.approx(0.2, abs=1e-3)


def test_adapting_with_labels_counts_the_prevalence(simulate, tables, tmp_path):
    run = simulate({"rounds": 0})
    assert fedcxr.adapt(run, tables["south"], site="new")["opacity"] == pytest.approx(25 / 70)
    with pytest.raises(FedcxrError, match="--replace"):
        fedcxr.adapt(run, tables["south"], site="north")
    bare = save_table(read_table(tables["south"])[["image"]], tmp_path / "bare.csv")
    with pytest.raises(FedcxrError, match=r"--prevalence is required.*scanner"):
        fedcxr.adapt(run, bare, site="other")
