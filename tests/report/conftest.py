import numpy as np
import pytest
from PIL import Image

import fedcxr
from fedcxr.experiments.phantoms import Hospital, write_site
from tests.report.pages import SCRIPT, crowd
from tests.runs import read_table


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A real run. The site named <script> marks the border of its cases, and west has no labels."""
    folder = tmp_path_factory.mktemp("reported")
    sizes = {"north": 160, SCRIPT: 100, "west": 40}
    tables = {
        name: write_site(folder / str(films), Hospital(films, prevalence=0.5), 32)
        for name, films in sizes.items()
    }
    marked = read_table(tables[SCRIPT])
    for path in marked.image[marked.label == "opacity"]:
        pixels = np.array(Image.open(path))
        pixels[:2, :8] = 150
        Image.fromarray(pixels).save(path)
    labels = {"clear": "normal", "opacity": "tuberculosis"}
    sites = {name: {"data": str(table), "label_map": labels} for name, table in tables.items()}
    sites["west"] |= {"labels": "none", "prevalence": {"tuberculosis": 0.3}}
    config = {
        "task": {"classes": list(labels.values())},
        "sites": sites,
        "split": {"validation": 0.15, "test": 0.4},
        "model": {"encoder": "compact", "image_size": 32},
        "rounds": 3,
        "training": {"local_steps": 2, "learning_rate": 1e-5},
        "alignment": {"method": "mmd"},
        "dro": {"groups": ["site"]},
        "simulation": {"workers": 0, "threads": 1},
    }
    return fedcxr.simulate(config, out=folder / "run").path


@pytest.fixture(scope="session")
def crowded(run, tmp_path_factory):
    return crowd(run, 100).report(tmp_path_factory.mktemp("crowded"))
