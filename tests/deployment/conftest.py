import pytest

from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from tests.deployment.harness import Deployment

HOSPITALS = {
    "north": Hospital(films=120, prevalence=0.5),
    "south": Hospital(films=110, prevalence=0.4, gamma=1.4),
    "west": Hospital(films=100, prevalence=0.5, zoom=1.1),
}


@pytest.fixture(scope="session")
def config_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    tables = {name: write_site(folder / name, site, 48) for name, site in HOSPITALS.items()}

    def config(*sites, **changes):
        return {
            "task": {"classes": list(CLASSES)},
            "sites": {name: {"data": str(tables[name])} for name in sites},
            "model": {"encoder": "compact", "image_size": 32},
            "rounds": 3,
            "training": {"local_steps": 3, "learning_rate": 1e-4},
            "aggregation": {"method": "scaffold"},  # so that a site has state to lose
            "selection": {"method": "last"},
            "simulation": {"workers": 0, "threads": 1},
        } | changes

    return config


@pytest.fixture
def deploy(tmp_path):
    made = []

    def provision(config, **options):
        made.append(Deployment(tmp_path, config, **options))
        return made[-1]

    yield provision
    for deployment in made:
        deployment.close()
