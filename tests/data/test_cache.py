import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from fedcxr.errors import DataError
from fedcxr_site.data.cache import NO_SLOT, persistent_cache
from fedcxr_site.data.decoding import Decoded, decode_film
from fedcxr_site.data.loading import load_films
from tests.data.films import cohort, everything, film, load, save, write_table

WRITER = """
import os, signal, sys
from pathlib import Path
from fedcxr_site.data import cache, decoding

cache._BATCH_BYTES = 3 * 32 * 32
if sys.argv[1] == "die":  # after the pixels are written and before the index is
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
with cache.persistent_cache("films", decoding.decode_film, (32, 32), 1) as films:
    films.read([Path(name) for name in sys.argv[2:]])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDCXR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def paths(tmp_path):
    return [save(tmp_path / f"{seed}.png", film(seed)) for seed in range(30)]


def decoded_by_reading(paths):
    """Also checks that the cache's pixels are those of the files."""
    decoded = []

    def decode(path, size):
        decoded.append(path)
        return decode_film(path, size)

    with persistent_cache("films", decode, (32, 32), 2) as cache:
        pixels = cache.pixels([reading.slot for reading in cache.read(paths)])
    expected = [decode_film(path, 32).pixels for path in paths]
    np.testing.assert_array_equal(everything(pixels, len(paths)), expected)
    return sorted(decoded)


def test_each_file_is_decoded_once_until_it_changes(paths):
    assert decoded_by_reading(paths[:5] * 2) == paths[:5]
    assert decoded_by_reading(paths[:7]) == paths[5:7]
    before = paths[0].stat()
    save(paths[0], film(99))
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert decoded_by_reading(paths[:7]) == paths[:1]


@pytest.mark.parametrize("rows", [[2, 0, 2], [0, 1], [1], []])
def test_a_batch_is_the_callers_own_and_has_zeros_where_there_is_no_image(paths, rows):
    with persistent_cache("films", decode_film, (32, 32), 1) as cache:
        first, second = cache.read(paths[:2])
        pixels = cache.pixels([second.slot, NO_SLOT, first.slot])
    expected = np.stack([decode_film(paths[n], 32).pixels for n in (1, 1, 0)])
    expected[1] = 0
    rows = np.array(rows, np.int64)
    pixels[rows][:] = 7
    np.testing.assert_array_equal(pixels[rows], expected[rows], strict=True)


def test_tables_share_the_cache(tmp_path):
    rows = cohort(tmp_path, 4)
    (tmp_path / "tables").mkdir()
    moved = [row | {"image": f"../{row['image']}"} for row in rows]
    load(write_table(tmp_path / "tables/labels.csv", moved))
    assert decoded_by_reading([tmp_path / row["image"] for row in rows]) == []


def test_a_kill_while_writing_does_no_harm(paths):
    decoded_by_reading(paths[:2])
    killed = subprocess.run([sys.executable, "-c", WRITER, "die", *paths])
    assert killed.returncode == -signal.SIGKILL
    assert decoded_by_reading(paths[::-1]) == sorted(paths[2:])


def test_two_processes_fill_it_at_once(paths):
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, "live", *order])
        for order in (paths, paths[::-1])
    ]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert decoded_by_reading(paths) == []


@pytest.mark.parametrize("name", ["pixels", "index"])
def test_damage_is_named(paths, folder, name):
    decoded_by_reading(paths)
    next(folder.rglob(name)).write_bytes(b"damaged" * 100)
    with pytest.raises(DataError, match="delete that folder"):
        decoded_by_reading(paths)


def test_only_the_owner_can_read_it_and_it_names_no_patient_in_splits(tmp_path, folder):
    rows = [row | {"patient_id": f"smith{row['patient_id']}"} for row in cohort(tmp_path, 4)]
    load(write_table(tmp_path / "labels.csv", rows))
    private = [folder / "splits", *folder.glob("splits/*.json"), *folder.glob("images/**/*")]
    assert {path.stat().st_mode & 0o077 for path in private} == {0}
    assert "smith" not in next(folder.glob("splits/*.json")).read_text()


def test_prediction_sees_the_pixels_of_training_and_keeps_none(tmp_path, folder):
    rows = cohort(tmp_path, 4)[::-1]
    table = write_table(tmp_path / "labels.csv", [*rows, {"image": "gone.png"}, rows[0]])
    films = load_films(table, size=32, threads=2)
    assert not folder.exists()
    assert films.names == [row["image"] for row in [*rows, rows[0]]]
    assert [(problem.row, problem.reason) for problem in films.left_out] == [(6, "missing file")]
    data = load(table, skip_faults=True)
    same = np.array([data.names.index(name) for name in films.names])
    np.testing.assert_array_equal(everything(films.images, 5), data.images[same])


def test_equal_originals_that_decode_differently_keep_their_own_pixels(tmp_path):
    def decode(path, size):
        return Decoded(np.full((size, size), int(path.name), np.uint8), b"same", b"", {})

    paths = [tmp_path / "1", tmp_path / "2"]
    for path in paths:
        path.touch()
    with persistent_cache("twins", decode, (32, 32), 1) as cache:
        assert len({reading.slot for reading in cache.read(paths)}) == 2
