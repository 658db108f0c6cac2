import shutil

import pytest

from fedcxr.api.check import check
from fedcxr.cli import main
from fedcxr.errors import DataError
from tests.data.films import CLASSES, cohort, dicom, film, load, save_dicom, write_table

FAULTS = {
    2: "missing file",
    3: "unreadable file",
    4: "unknown label",
    5: "no label",
    6: "not a chest",
    7: "unusable mask",
    8: "straddles splits",
    9: "straddles splits",
    10: "unknown split",
    11: "damaged id",
    14: "duplicate",
}


@pytest.fixture
def faulty(tmp_path):
    rows = [row | {"split": "", "mask": ""} for row in cohort(tmp_path, 13)]
    (tmp_path / "images/0.png").unlink()
    (tmp_path / "images/1.png").write_bytes((tmp_path / "images/1.png").read_bytes()[:900])
    rows[2]["label"] = "[red]tbc\x1b[2J"
    rows[3]["label"] = ""
    save_dicom(tmp_path / "images/4.png", dicom(film(4), BodyPartExamined="KNEE"))
    rows[5]["mask"] = "gone.png"
    rows[6]["split"], rows[7]["split"], rows[8]["split"] = "train", "Test", "holdout"
    rows[9]["patient_id"] = "1.2E+11"
    shutil.copy(tmp_path / "images/11.png", tmp_path / "images/12.png")
    rows[12]["label"] = rows[11]["label"]
    return write_table(tmp_path / "labels.csv", rows)


def test_every_fault_is_listed_with_its_row(faulty):
    report = check(faulty, classes=CLASSES)
    assert [(fault.row, fault.reason) for fault in report.faults] == list(FAULTS.items())


def test_faults_stop_a_run_unless_they_are_skipped_and_counted(faulty):
    with pytest.raises(DataError, match=r"(?s)row 2, images/0.png.*1 more.*skip_faults: true"):
        load(faulty)
    data = load(faulty, skip_faults=True)
    assert sorted(data.names) == ["images/10.png", "images/11.png"]
    assert sum(data.left_out.values()) == len(FAULTS)


def test_copies_with_different_labels_are_both_left_out(tmp_path):
    rows = cohort(tmp_path, 2)
    table = write_table(tmp_path / "labels.csv", [*rows, rows[0] | {"label": "normal"}])
    assert load(table, skip_faults=True).names == ["images/1.png"]


def test_the_command_fails_on_faults_and_prints_cells_as_text(faulty, capsys):
    assert main(["check", str(faulty), "--classes", "normal,tb"]) == 1
    printed = capsys.readouterr().out
    assert "row 4, images/2.png: unknown label: '[red]tbc" in printed and "\x1b" not in printed


def test_options_and_a_config_give_the_same_report(tmp_path, capsys):
    rows = [{"File": row["image"], "Dx": row["label"]} for row in cohort(tmp_path, 12)]
    table = write_table(tmp_path / "labels.csv", rows)
    options = ["--column", "image=File", "--column", "label=Dx", "--label-map", "tb="]
    assert main(["check", str(table), "--classes", *CLASSES, *options]) == 0
    printed = capsys.readouterr().out
    assert "excluded by label_map: 4" in printed
    (tmp_path / "run.yaml").write_text(
        "task: {classes: [normal, tb]}\n"
        "sites:\n"
        "  a: {data: labels.csv, columns: {image: File, label: Dx}, label_map: {tb: null}}\n"
        "  b: {data: images, labels: none, prevalence: like-others}\n"
    )
    assert main(["check", str(tmp_path / "run.yaml"), "--site", "a"]) == 0
    assert capsys.readouterr().out == f"Site a: {printed}"


def test_checking_fixes_no_split(tmp_path):
    rows = cohort(tmp_path, 40)
    check(write_table(tmp_path / "a.csv", rows[:20]), size=32)
    checked, fresh = (load(write_table(tmp_path / name, rows)) for name in ("a.csv", "b.csv"))
    assert checked.fingerprint == fresh.fingerprint
