from itertools import product

import pytest

import fedcxr
from tests.ct.scans import nifti, units
from tests.data.films import write_table


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """The disease is in one third of the slices, and the second centre's scanner reads high."""
    folder, rows = tmp_path_factory.mktemp("scans"), []
    for index, (centre, label, sex) in enumerate(
        product((0, 1), ("healthy", "covid19"), "MF" * 13)
    ):
        scan = units(index, (3, 32, 32)) + 40 * centre
        if label == "covid19":
            scan[index % 3, 4:28, 4:28] = 0
        nifti(scan).to_filename(folder / f"{index}.nii")
        rows.append({"image": f"{index}.nii", "label": label, "sex": sex, "centre": centre})
    return write_table(folder / "manifest.csv", rows)


@pytest.fixture(scope="session")
def config(table):
    return {
        "task": {"modality": "ct", "classes": ["healthy", "covid19"]},
        "sites": {"centre": {"data": str(table), "split_by": "centre"}},
        "model": {"encoder": "compact", "image_size": 32, "volume": {"depth": 3, "chunk": 12}},
        "rounds": 2,
        "training": {"local_steps": 2, "learning_rate": 1e-4},
        "selection": {"method": "last"},
        "evaluation": {"local_baseline": False},
        "simulation": {"workers": 0, "threads": 1},
    }


@pytest.fixture(scope="session")
def run(config, tmp_path_factory):
    return fedcxr.simulate(config, out=tmp_path_factory.mktemp("run"))
