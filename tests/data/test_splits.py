from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedcxr.config.data import Split
from fedcxr_site.data.duplicates import BITS, connect, near_duplicates
from fedcxr_site.data.splits import Patient, assign

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=50)
strata = st.lists(st.integers(0, 2), max_size=80)


def patients(strata):
    return [Patient([str(index)], stratum) for index, stratum in enumerate(strata)]


def assert_stratified(group, splits):
    sizes = Counter(patient.stratum for patient in group)
    counts = Counter(zip((patient.stratum for patient in group), splits, strict=True))
    for stratum, size in sizes.items():
        assert abs(counts[stratum, "test"] - 0.2 * size) <= 0.5 + 1e-9
        assert abs(counts[stratum, "validation"] - 0.1 * size) <= 1


@seeded
@given(strata, st.integers(0, 9))
def test_splits_are_stratified_whatever_the_order(strata, seed):
    group = patients(strata)
    splits, _ = assign(group, Split(), seed, {})
    assert_stratified(group, splits)
    assert assign(group[::-1], Split(), seed, {})[0] == splits[::-1]


@seeded
@given(strata, st.integers(1, 30))
def test_arrivals_move_nobody_and_keep_the_shares(strata, step):
    group, ledger, before = patients(strata), {}, []
    for end in range(step, len(group) + step, step):
        splits, ledger = assign(group[:end], Split(), 0, ledger)
        assert splits[: len(before)] == before
        assert_stratified(group[:end], splits)
        before = splits


def test_a_patient_tied_to_a_trained_one_leaves_the_test_set():
    splits, ledger = assign(patients([0] * 10), Split(), 0, {})
    tied = Patient([str(splits.index("test")), str(splits.index("train"))], 0)
    assert assign([tied], Split(), 0, ledger)[0] == ["train"]


def test_given_splits_stand_and_the_gaps_are_filled():
    def outcome(*given):
        group = [Patient([str(index)], 0, name) for index, name in enumerate(given)]
        return Counter(zip(given, assign(group, Split(), 0, {})[0], strict=True))

    assert outcome(*["train"] * 9, "test") == {
        ("train", "train"): 8,
        ("train", "validation"): 1,
        ("test", "test"): 1,
    }
    assert outcome(*[None] * 9, "test") == {
        (None, "train"): 8,
        (None, "validation"): 1,
        ("test", "test"): 1,
    }
    assert outcome(*["train"] * 7, *[None] * 3) == {
        ("train", "train"): 7,
        (None, "validation"): 1,
        (None, "test"): 2,
    }


@seeded
@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=25))
def test_groups_are_the_transitive_closure(links):
    first, second = np.array(links, dtype=np.int64).reshape(-1, 2).T
    reach = np.eye(20, dtype=bool)
    reach[first, second] = reach[second, first] = True
    lowest = np.linalg.matrix_power(reach, 32).argmax(axis=1)
    np.testing.assert_array_equal(connect(np.arange(20), first, second), lowest)


def test_hashing_finds_exactly_the_planted_pairs():
    random = np.random.default_rng(0)
    bits = random.random((3000, BITS)) < 0.5
    bits[-100:] = bits[:100] ^ (random.random((100, BITS)) < 0.08)
    found = near_duplicates([row.tobytes() for row in np.packbits(bits, axis=1)])
    assert found == [(index, 2900 + index) for index in range(100)]
