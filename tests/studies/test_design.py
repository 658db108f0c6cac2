"""Laws of the transfer study's splits, on random cohorts."""

from itertools import combinations

import numpy as np
import pytest

from fedcxr.config.study import Transfer
from fedcxr.errors import DataError
from fedcxr.experiments.studies.cohorts import pool, select
from fedcxr.experiments.studies.design import split_cohort
from fedcxr_site.data.dataset import SiteData


def cohort(labels, patients, splits=None):
    pixels = np.arange(len(labels))[:, None, None] + 1000 * len(labels)
    return SiteData(
        names=[str(row) for row in range(len(labels))],
        images=pixels,
        masks=pixels,
        has_mask=np.zeros(len(labels), bool),
        labels=labels,
        patients=patients,
        splits=np.full(len(labels), "train") if splits is None else splits,
        columns={},
        left_out={},
        fingerprint="",
    )


@pytest.mark.parametrize("seed", range(12))
def test_sets_are_balanced_and_no_patient_is_on_two_sides(seed):
    random, classes = np.random.default_rng(seed), "abc"[: 2 + seed % 2]
    patients = random.integers(400, size=700)
    labels = np.where(random.random(700) < 0.9, patients, 0) % len(classes)  # some patients mixed
    given = np.where(patients < 150, "test", "train") if seed % 3 == 0 else None
    study = Transfer(
        seeds=int(random.integers(2, 8)), folds=int(random.integers(2, 6)), sizes=(31, 60, 9999)
    )
    splits = split_cohort("x", cohort(labels, patients, given), study, classes, seed)

    def share_no_patient(parts):
        return not any(set(patients[a]) & set(patients[b]) for a, b in combinations(parts, 2))

    def is_balanced(rows):
        return len(set(np.bincount(labels[rows], minlength=len(classes)))) == 1

    assert [splits.sizes[31], splits.sizes[60]] == [30, 60]
    assert share_no_patient(splits.holdouts)
    for holdout, folds in zip(splits.holdouts, splits.folds, strict=True):
        assert is_balanced(holdout) and len(holdout) == len(splits.holdouts[0])
        assert share_no_patient([fold.validation for fold in folds])
        for fold in folds:
            assert share_no_patient([holdout, fold.training, fold.validation])
            assert len(set(fold.training)) == splits.sizes[9999]
            assert all(is_balanced(fold.training[:size]) for size in splits.sizes.values())
            if given is not None:
                assert {*given[holdout]} == {"test"} and {*given[fold.training]} == {"train"}


def test_the_papers_small_cohort_gets_the_papers_sets():
    togunwa = cohort(np.repeat([0, 1], [93, 97]), np.arange(190))
    splits = split_cohort("togunwa", togunwa, Transfer(holdout=30), "np", 0)
    assert [len(rows) for rows in splits.holdouts] == [30] * 6
    assert splits.sizes == {50: 50, 100: 100, 190: 124}  # its 128, less what balancing takes
    with pytest.raises(DataError, match=r"93 films of n .* only 30\. Lower `study.seeds`"):
        split_cohort("togunwa", togunwa, Transfer(holdout=40), "np", 0)


def test_pooled_and_selected_films_keep_their_pixels_and_their_patients_apart():
    parts = [cohort(np.zeros(size, int), np.arange(size)) for size in (3, 4)]
    chosen = select(pool(parts), np.array([6, 0, 3, 2]))
    assert chosen.images[np.array([1, 0, 3, 2])].ravel().tolist() == [3000, 4003, 3002, 4000]
    assert chosen.images[np.array([0])].ravel().tolist() == [4003]
    assert len(set(chosen.patients)) == 4
