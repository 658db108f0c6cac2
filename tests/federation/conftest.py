import itertools

import pytest

import fedcxr
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from fedcxr_site.site import Site

HOSPITALS = {
    "north": Hospital(films=90, prevalence=0.5),
    "south": Hospital(films=70, prevalence=0.35, gamma=1.5, noise=0.03),
    "west": Hospital(films=60, prevalence=0.5, gamma=0.7, zoom=1.1),
}


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    return {name: write_site(folder / name, site, 64) for name, site in HOSPITALS.items()}


@pytest.fixture
def config(tables):
    return {
        "task": {"classes": list(CLASSES)},
        "sites": {name: {"data": str(table)} for name, table in tables.items()},
        "model": {"encoder": "compact", "image_size": 32},
        "rounds": 2,
        "training": {"local_steps": 3, "learning_rate": 1e-4},
        "selection": {"method": "last"},
        "evaluation": {"local_baseline": False},
        "simulation": {"workers": 0, "threads": 1},
    }


@pytest.fixture
def simulate(config, tmp_path):
    """Runs `config` in this process, with overrides, into a new folder unless given `out`."""
    numbers = itertools.count()

    def run(overrides=None, **options):
        options.setdefault("out", tmp_path / f"run{next(numbers)}")
        return fedcxr.simulate(config, overrides=overrides or {}, **options)

    return run


@pytest.fixture
def wiretap(monkeypatch):
    """Every (request, reply) at the sites. `wiretap.tamper` may replace a reply."""

    class Wiretap(list):
        tamper = staticmethod(lambda request, reply: reply)

    heard, answer = Wiretap(), Site.answer

    def listen(site, request):
        heard.append((request, heard.tamper(request, answer(site, request))))
        return heard[-1][1]

    monkeypatch.setattr(Site, "answer", listen)
    return heard
