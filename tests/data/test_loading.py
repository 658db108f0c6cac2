import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

from fedcxr.config.data import DataSource
from fedcxr.errors import DataError
from fedcxr_site.data.dataset import NO_LABEL
from fedcxr_site.data.loading import load_films
from tests.data.films import (
    by_name,
    cohort,
    dicom,
    everything,
    film,
    load,
    save,
    save_dicom,
    write_table,
)


def test_the_result_depends_on_content_alone(tmp_path):
    rows = cohort(tmp_path / "here", 40)
    data = load(write_table(tmp_path / "here/manifest.csv", rows))
    shutil.copytree(tmp_path / "here/images", tmp_path / "there/images")
    retyped = [
        {
            "Patient ID": f"00{row['patient_id']}" if index % 2 else f"{row['patient_id']}.0",
            "LABEL": row["label"].upper(),
            "Image": row["image"].replace("/", "\\"),
        }
        for index, row in enumerate(reversed(rows))
    ]
    write_table(tmp_path / "there/manifest.csv", retyped)
    assert load(tmp_path / "there").fingerprint == data.fingerprint
    assert len(set(zip(data.patients, data.splits, strict=True))) == 20
    assert load(tmp_path / "here", seed=1).splits.tolist() != data.splits.tolist()


def test_the_fingerprint_notices_each_kind_of_change(tmp_path):
    rows = [row | {"ward": "a", "mask": ""} for row in cohort(tmp_path, 6)]
    table = tmp_path / "labels.csv"
    save(tmp_path / "other.png", film(99))
    changes = [{}, {"label": "normal"}, {"patient_id": 9}, {"ward": "b"}]
    changes += [{"image": "other.png"}, {"mask": "other.png"}]
    prints = {load(write_table(table, [rows[0] | c, *rows[1:]])).fingerprint for c in changes}
    assert len(prints) == len(changes)


def test_new_films_move_no_old_one(tmp_path):
    rows = cohort(tmp_path, 60)
    before = load(write_table(tmp_path / "labels.csv", rows[:30]))
    after = load(write_table(tmp_path / "labels.csv", rows))
    assert by_name(before, before.splits).items() <= by_name(after, after.splits).items()


def test_labels_that_only_evaluate_affect_nothing_else(tmp_path):
    rows = cohort(tmp_path, 30)
    rows.append(rows[0])
    shuffled = np.random.default_rng(0).choice(["tb", "normal", "", "typo", "skip"], len(rows))
    changed = [row | {"label": label} for row, label in zip(rows, shuffled, strict=True)]
    settings = {"skip_faults": True, "label_map": {"skip": None}}
    first = load(write_table(tmp_path / "a.csv", rows), "evaluate-only", **settings)
    second = load(write_table(tmp_path / "b.csv", changed), "evaluate-only", **settings)
    unlabelled = load(tmp_path / "b.csv", "none", **settings)
    for other in (second, unlabelled):
        assert other.names == first.names
        assert other.splits.tolist() == first.splits.tolist()
        assert other.patients.tolist() == first.patients.tolist()
    assert set(second.labels) == {0, 1, NO_LABEL}
    assert set(unlabelled.labels) == {NO_LABEL} and not unlabelled.columns


def test_labels_and_splits_from_folders(tmp_path):
    names = ["Test/tb/a.png", "train/Normal/deep/b.png", "val/tb/c.png"]
    for seed, name in enumerate(names):
        save(tmp_path / name, film(seed))
    (tmp_path / "train/Thumbs.db").write_text("x")
    (tmp_path / "train/._b.png").write_text("x")
    data = load(tmp_path)
    assert by_name(data, data.labels) == dict(zip(names, [1, 0, 1], strict=True))
    assert [by_name(data, data.splits)[name] for name in names] == ["test", "train", "validation"]
    assert data.left_out == {"not an image": 1}


def test_labels_from_file_names(tmp_path):
    for seed, name in enumerate(["CHN_01_0.png", "CHN_02_1.png"]):
        save(tmp_path / name, film(seed))
    data = load(tmp_path, name_pattern="*_{label}.png", label_map={0: "normal", 1: "tb"})
    assert by_name(data, data.labels) == {"CHN_01_0.png": 0, "CHN_02_1.png": 1}
    assert len(load(tmp_path, "none").names) == 2
    with pytest.raises(DataError, match="no sub-folder for each class"):
        load(tmp_path)
    with pytest.raises(DataError, match="matches no file"):
        load(tmp_path, name_pattern="*-{label}.png")


def test_films_are_looked_for_below_images_but_never_guessed(tmp_path):
    for seed, name in enumerate(["1/a.png", "1/B.PNG", "2/c.png", "1/d.png", "2/d.png"]):
        save(tmp_path / "films" / name, film(seed))
    cells = ["a", "b.png", "D:\\export\\2\\c.png", "d.png", "1/c.png"]
    table = write_table(tmp_path / "labels.csv", [{"image": cell} for cell in cells])
    source = DataSource(images=tmp_path / "films", columns={"label": "Finding"})
    films = load_films(table, size=32, threads=1, source=source)
    direct = load_films(tmp_path / "films", size=32, threads=1)
    assert films.names == cells[:3]
    same = np.array([direct.names.index(name) for name in ["1/a.png", "1/B.PNG", "2/c.png"]])
    np.testing.assert_array_equal(everything(films.images, 3), direct.images[same])
    assert [problem.row for problem in films.left_out] == [5, 6]


def test_masks_follow_their_films(tmp_path):
    rows = [row | {"mask": ""} for row in cohort(tmp_path, 3)]
    save(tmp_path / "mask.png", np.ones((40, 40), dtype=np.uint8))
    rows[1]["mask"] = "mask.png"
    data = load(write_table(tmp_path / "labels.csv", rows))
    means = everything(data.masks, 3).mean(axis=(1, 2))
    assert by_name(data, means) == {"images/0.png": 0, "images/1.png": 255, "images/2.png": 0}
    assert data.has_mask.tolist() == (means > 0).tolist()


@pytest.mark.parametrize("key", ["AccessionNumber", "StudyInstanceUID"])
def test_a_pacs_export_works_as_it_is(tmp_path, key):
    def study(number, **elements):
        ids = {"AccessionNumber": f"00{number}", "StudyInstanceUID": f"1.2.{number}"}
        return {"PatientID": f"P{number // 2}", **ids, **elements}

    export = tmp_path / "export"
    files = {
        "A": dicom(film(0), **study(2, PatientSex="F", PatientAge="006M", ViewPosition="PA")),
        "B": dicom(film(1), **study(2, ViewPosition="LL")),
        "C": dicom(film(2), **study(3, PatientBirthDate="19700601", StudyDate="20200531")),
        "D": dicom(film(3), **study(3, SeriesDescription="Chest LAT")),
        "E": dicom(**study(3, SOPClassUID=uid.BasicTextSRStorage, Modality="SR")),
        "F": dicom(film(4), **study(4)),
    }
    for name, dataset in files.items():
        save_dicom(export / "DICOM" / name, dataset)
    FileSet().write(export)
    prefix = "1.2." if key == "StudyInstanceUID" else ""
    rows = [
        {key: f"{prefix}{n}", "label": label} for n, label in [(2, "tb"), (2, "tb"), (3, "normal")]
    ]
    data = load(write_table(export / "labels.csv", rows))
    assert by_name(data, data.labels) == {"DICOM/A": 1, "DICOM/C": 0}
    assert by_name(data, data.columns["age"]) == {"DICOM/A": "0.5", "DICOM/C": "49"}
    assert by_name(data, data.columns["sex"]) == {"DICOM/A": "F", "DICOM/C": ""}
    assert data.patients.tolist() == [0, 0]
    assert data.left_out == {"lateral view": 2, "not a radiograph": 2, "not in the table": 1}


def test_a_near_duplicate_joins_its_original_and_is_no_fault(tmp_path):
    rows = cohort(tmp_path, 20)
    copy = Image.fromarray(film(0)).resize((100, 90)).point(lambda v: 255 * (v / 255) ** 0.8)
    copy.save(tmp_path / "copy.jpg", quality=80)
    rows.append({"image": "copy.jpg", "label": "tb", "patient_id": "someone else"})
    data = load(write_table(tmp_path / "labels.csv", rows))
    patients = by_name(data, data.patients)
    assert patients["copy.jpg"] == patients["images/0.png"] == patients["images/1.png"]
    assert len(set(patients.values())) == 10


def test_plain_films_load_no_heavy_library(tmp_path):
    table = write_table(tmp_path / "labels.csv", cohort(tmp_path, 2))
    script = f"import sys, fedcxr.api.check as c; c.check({str(table)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "pandas", "scipy", "pydicom", "python_calamine"} & set(loaded)
