import pytest

from fedcxr.errors import DataError
from tests.data.films import cohort, load, write_table


def test_ids_that_are_each_centres_own_do_not_move_its_films(tmp_path):
    rows = [
        row | {"centre": "north" if index < 6 else "south", "patient_id": index % 6}
        for index, row in enumerate(cohort(tmp_path, 14))
    ]
    with pytest.raises(DataError, match="rows of centre 'south' share a patient id"):
        load(write_table(tmp_path / "t.csv", rows), part={"column": "centre", "value": "north"})
