import pytest

from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from tests.runs import read_table, save_table

HOSPITALS = {
    "north": Hospital(films=120, prevalence=0.5),
    "=south": Hospital(films=100, prevalence=0.45, gamma=1.5, noise=0.03),
    "<script>": Hospital(films=60, prevalence=0.5, gamma=0.7, zoom=1.1),
}


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A run's settings. North's patients have two films each, and <script> is only scored."""
    folder = tmp_path_factory.mktemp("phantoms")
    tables = {
        name: write_site(folder / name.strip("=<>"), site, 48) for name, site in HOSPITALS.items()
    }
    films = read_table(tables["north"])
    save_table(films.assign(patient_id=films.index // 2), tables["north"])
    sites = {name: {"data": str(table)} for name, table in tables.items()}
    sites["<script>"] |= {"labels": "evaluate-only", "prevalence": "like-others"}
    return {
        "task": {"classes": list(CLASSES)},
        "sites": sites,
        "model": {"encoder": "compact", "image_size": 32},
        "rounds": 1,
        "training": {"local_steps": 1, "learning_rate": 1e-4},
        "selection": {"method": "last"},
        "policy": {"min_patients": 5},
        "simulation": {"workers": 0, "threads": 1},
    }
