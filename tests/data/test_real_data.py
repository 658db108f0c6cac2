import csv

import numpy as np
import pytest

from fedcxr.api.check import check
from fedcxr_site.data.loading import load_films
from tests.data.films import everything


@pytest.mark.parametrize("name", ["montgomery", "delhi", "bethesda", "hannover"])
def test_public_cohorts_have_no_fault_and_no_patients_are_merged(real_data, name):
    table = real_data / "cohorts" / name / "manifest.csv"
    rows = list(csv.DictReader(table.read_text().splitlines()))
    report = check(table, size=32)
    assert report.ok and not report.near_duplicates
    assert sum(report.patients.values()) == len({r["patient_id"] or r["image"] for r in rows})


def test_hospital_films_show_a_bright_spine_between_dark_lungs(real_data):
    films = load_films(real_data / "hospital-files", size=32, threads=1)
    assert len(films.names) == 4
    assert [p.name for p in films.left_out if p.reason.is_fault] == ["RG3_J2KI.dcm"]
    rows = everything(films.images, 4)[:, 8:16]
    assert np.all(rows[..., 15:18].mean((1, 2)) > rows[..., 7:11].mean((1, 2)) + 20)


def test_the_nih_table_works_as_it_is(real_data):
    table = real_data / "hospital-files/Data_Entry_2017_v2020.csv"
    findings = [row["Finding Labels"] for row in csv.DictReader(table.read_text().splitlines())]
    report = check(
        table,
        classes=["normal", "cardiomegaly"],
        columns={"image": "Image Index", "label": "Finding Labels"},
        label_map={"No Finding": "normal", "*": None},
    )
    others = [cell for cell in findings if cell != "No Finding" and "Cardiomegaly" not in cell]
    assert len(report.left_out) == len(others)
    assert report.films["cardiomegaly"]["train"] == 1  # The one film that comes with the table.
    assert {fault.reason for fault in report.faults} == {"missing file"}
