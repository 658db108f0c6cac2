"""Makes stored.tar.xz. Run it with the code of commit 80a0174, the first release of format 1.

The films are phantoms, and the kit's keys are for nothing but this test.
"""

import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml

import fedcxr
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from fedcxr_server import initial
from fedcxr_server.run_folder import RunFolder

SITES = {"north": Hospital(60, 0.5, noise=0), "west": Hospital(30, 0.5, gamma=0.7, noise=0)}
CONFIG = {
    "task": {"classes": list(CLASSES)},
    "sites": {
        "north": {"data": "films/north/manifest.csv"},
        "west": {"data": "films/west/manifest.csv", "labels": "none", "prevalence": "like-others"},
    },
    "model": {"encoder": "compact", "image_size": 32, "pooling": "average", "pooled_stages": 1},
    "rounds": 3,
    "split": {"validation": 0.2},
    "training": {"local_steps": 2, "unfrozen": 0},
    "self_training": {"first_round": 1},
    "dro": {"groups": ["class"]},
    "simulation": {"workers": 0, "threads": 1},
}
build_start, save = initial.build_start, RunFolder.save


def compressible_start(config):
    start = build_start(config)
    signs = {k: np.sign(w) / 8 for k, w in start.weights.items() if w.ndim > 1}
    return start.replace(weights=start.weights | signs)


def crash_in_round_two(folder, state):
    if state.round == 2:
        raise KeyboardInterrupt
    save(folder, state)


def make():
    for name, hospital in SITES.items():
        table = write_site(Path("films", name), hospital, 32)
        pd.read_csv(table).drop(columns="mask").to_csv(table, index=False)
    for mask in Path("films").glob("*/*-lungs.png"):
        mask.unlink()
    fedcxr.simulate(CONFIG, out="finished")
    with patch.object(RunFolder, "save", crash_in_round_two), suppress(KeyboardInterrupt):
        fedcxr.simulate(CONFIG, out="interrupted")
    fedcxr.predict("finished", "films/west/manifest.csv", site="west", out="west.csv")
    fedcxr.adapt("finished", "films/west/manifest.csv", site="adapted")
    fedcxr.predict("finished", "films/west/manifest.csv", site="adapted", out="adapted.csv")
    Path("c.yaml").write_text(yaml.safe_dump(CONFIG))
    fedcxr.provision("c.yaml", out="kits", address="127.0.0.1:8443", days=3650)
    for path in Path().rglob("*.yaml"):
        up = "../" * (len(path.parts) - 1)
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", up))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with patch.object(initial, "build_start", compressible_start):
            make()
        with tarfile.open(archive, "w:xz", preset=9, format=tarfile.GNU_FORMAT) as stored:
            stored.add(".")
