import openpyxl
import pytest

from fedcxr.config.data import DataSource
from fedcxr.errors import DataError
from fedcxr_site.data import cells, tables
from fedcxr_site.data.labels import label_reader
from fedcxr_site.data.problems import Reason, Unusable

FIRST = {"image": "a.png", "label": "NA", "patient_id": "007"}
SECOND = {"image": "b.png", "label": "None", "patient_id": "8"}


def read(tmp_path, content, **settings):
    path = tmp_path / "labels.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return tables.read_table(path, DataSource(**settings)).rows


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("image,label,patient_id\na.png,NA,007\nb.png,None,8", (2, 3)),
        ("\ufeffImage; LABEL ;Patient ID;\r\na.png ; NA;007;\r\n;;;\r\nb.png;None;8;\r\n", (2, 4)),
        ("Films, 2024\n\nimage\tlabel\tMRN\na.png\tNA\t007\nb.png\tNone\t8\n", (4, 5)),
        ('sep=;\n"Two-line\ntitle"\nimage;label;patient\n"a.png";NA;007\nb.png;None;8', (3, 4)),
        ("image,label,patient\na.png,NA,007\nimage,label,patient\nb.png,None,8", (2, 4)),
    ],
)
def test_rows_are_the_same_and_numbered_as_a_spreadsheet_would(tmp_path, text, numbers):
    assert read(tmp_path, text) == dict(zip(numbers, [FIRST, SECOND], strict=True))


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("file;finding\na;b", {}, "Its columns are: 'file', 'finding'"),
        ("image,label,Label\na,b,c", {}, "two columns named 'label'"),
        ("image,label\na,mass,effusion", {}, "row 2 has more cells"),
        ('image,label\na,b\n"c,d\ne,f', {}, "row 3.*stray quote"),
        ("image,ward\na,Süd".encode("cp1252"), {}, "CSV UTF-8"),
        ("image\na", {"columns": {"label": "Finding"}}, "no column 'Finding'"),
        ("image,id\na,1", {"columns": {"patent_id": "id"}}, "Did you mean 'patient_id'"),
        ("image\n" + "a\n" * 20, {}, "limit of 10 rows"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, monkeypatch, content, settings, message):
    monkeypatch.setattr(tables, "MAX_ROWS", 10)
    with pytest.raises(DataError, match=message):
        read(tmp_path, content, **settings)


def test_columns_and_encoding_adapt_a_table(tmp_path):
    content = "Datei;Label;Befund;Ward\na;old;new;Süd".encode("cp1252")
    rows = read(tmp_path, content, encoding="cp1252", columns={"image": "datei", "label": "Befund"})
    assert rows == {2: {"image": "a", "label": "new", "ward": "Süd"}}


def test_a_workbook_with_notes_numbers_and_merged_cells(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "labels.xlsx"
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet("films")
    for row in [[], ["Title"], list(FIRST), ["a.png", 1.0, 123456789012], ["b.png", 0]]:
        sheet.append([None, *row])
    sheet.merge_cells("D4:D5")
    book.save(path)
    expected = {
        4: {"image": "a.png", "label": "1", "patient_id": "123456789012"},
        5: {"image": "b.png", "label": "0", "patient_id": "123456789012"},
    }
    assert tables.read_table(path, DataSource()).rows == expected
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(DataError, match="several sheets"):
        tables.read_table(path, DataSource())
    assert tables.read_table(path, DataSource(sheet="Films")).rows == expected


def test_values_have_one_spelling():
    assert {cells.identifier(text) for text in ["00123", "123.0", " 123"]} == {"123"}
    assert {cells.sex(text) for text in ["f", "F", "Female "]} == {"F"}
    assert {cells.age(text) for text in ["057Y", "57", "57.0", "5.7E+01", "57 years"]} == {"57"}
    assert {cells.age(text) for text in ["006M", "0,5", "026W"]} == {"0.5"}
    assert {cells.age(text) for text in ["", "old", "-3", "411"]} == {""}
    with pytest.raises(Unusable, match="rounded"):
        cells.identifier("1.23457E+11")


@pytest.mark.parametrize(
    ("label_map", "cell", "expected"),
    [
        ({}, " EFFUSION", 1),
        ({"1": "effusion"}, "1.0", 1),
        ({"None": "normal"}, "none", 0),
        ({}, "1", Reason.UNKNOWN_LABEL),
        ({}, "Effusion|Mass", Reason.UNKNOWN_LABEL),
        ({}, "normal|effusion", Reason.CONFLICTING_LABELS),
        ({"*": None}, "Mass|Effusion", 1),
        ({"*": None}, "Mass|Nodule", Reason.EXCLUDED),
        ({"*": "normal"}, "Mass|Effusion", 1),
        ({"*": "normal"}, "Mass|Nodule", 0),
        ({"*": "normal"}, "", Reason.NO_LABEL),
        ({"Mass": None}, "Mass|Effusion", Reason.EXCLUDED),
    ],
)
def test_a_cell_becomes_a_class(label_map, cell, expected):
    try:
        result = label_reader(["normal", "effusion"], label_map)(cell)
    except Unusable as error:
        result = error.reason
    assert result == expected
