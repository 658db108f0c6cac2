"""One pooled table as several simulated sites."""

from collections import Counter

import pytest

import fedcxr
from fedcxr.config.loading import load_config
from fedcxr.errors import ConfigError, DataError
from fedcxr.experiments.pooled import split_pooled
from tests.data.films import CLASSES, cohort, film, load, save, write_table


@pytest.fixture
def rows(tmp_path):
    """Thirty patients with two films each; patient 0 was seen at two centres."""
    spellings = ["North", "south", "2", " north", "SOUTH", "2.0"]
    rows = [row | {"Centre": spellings[row["patient_id"] % 6]} for row in cohort(tmp_path, 60)]
    rows[1]["Centre"] = "south"
    return rows


def sites(table, seed=0, **settings):
    config = {"task": {"classes": CLASSES}, "sites": {"all": {"data": table, **settings}}}
    return split_pooled(load_config(config, {"seed": seed})).sites


def names(site, labels="train"):
    return set(load(site.data, labels, part=site.part).names)


def test_a_column_names_the_sites_and_patients_stay_whole(rows, tmp_path):
    # Without an id, this copy of patient 1's film is known by its pixels alone.
    save(tmp_path / "copy.jpg", film(2), quality=95)
    rows.append({"image": "copy.jpg", "label": "normal", "patient_id": "", "Centre": "2"})
    found = sites(write_table(tmp_path / "t.csv", rows), split_by="centre")
    assert list(found) == ["all-2", "all-north", "all-south"]
    for site, turn, more in zip(found.values(), (2, 0, 1), ([], [], ["copy.jpg"]), strict=True):
        own = {row["image"] for row in rows[:60] if row["patient_id"] % 3 == turn}
        assert names(site) == names(site, "none") == own | set(more)


def test_dealing_is_even_complete_and_follows_only_the_seed(rows, tmp_path):
    table = write_table(tmp_path / "t.csv", rows)
    parts = [names(site) for site in sites(table, split_into=3).values()]
    assert sorted(name for part in parts for name in part) == sorted(row["image"] for row in rows)
    for part in parts:
        own = [row for row in rows if row["image"] in part]
        assert set(Counter(row["patient_id"] for row in own).values()) == {2}
        assert len(own) == 20 and sum(row["label"] == "tb" for row in own) in (6, 8)
    backwards = write_table(tmp_path / "u.csv", rows[::-1])
    assert [names(site) for site in sites(backwards, split_into=3).values()] == parts
    assert [names(site) for site in sites(table, 1, split_into=3).values()] != parts


def test_a_fault_is_reported_once(rows, tmp_path):
    (tmp_path / rows[4]["image"]).unlink()
    table = write_table(tmp_path / "t.csv", rows)
    for split in ({"split_by": "centre"}, {"split_into": 3}):
        reports = [fedcxr.check(site) for site in sites(table, **split).values()]
        assert [fault.row for report in reports for fault in report.faults] == [6]


def test_mistakes(rows, tmp_path):
    table = write_table(tmp_path / "t.csv", rows)
    with pytest.raises(DataError, match=r"no column 'center'.*'centre'"):
        sites(table, split_by="center")
    with pytest.raises(DataError, match="needs a table"):
        sites(tmp_path / "images", split_by="centre")
    with pytest.raises(ConfigError, match="only one of"):
        sites(table, split_by="centre", split_into=2)
    with pytest.raises(DataError, match=r"No patient .* 'east'"):
        load(table, part={"column": "centre", "value": "east"})
    rows[3]["Centre"] = ""
    with pytest.raises(DataError, match=r"row 5, images/3\.png has no centre"):
        sites(write_table(table, rows), split_by="centre")
