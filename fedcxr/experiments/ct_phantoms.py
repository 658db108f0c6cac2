"""Drawn CT scans for the demo, tests and benchmarks. They say nothing about patients."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedcxr.experiments.phantoms import texture
from fedcxr.files import write_atomically
from fedcxr.randomness import derive_seed
from fedcxr.records import Array

FINDINGS = ("adenocarcinoma", "squamous", "covid19", "healthy")
_FIELD_OF_VIEW = 320  # mm, each way
# (noise in HU, offset in HU, zoom) of each centre's scanner
_SCANNERS = ((20, 0, 1.0), (45, 30, 0.92), (30, -25, 1.06), (60, 10, 0.97))
# (how many, distance from the midline, radius, density in HU)
_LESIONS = {
    "adenocarcinoma": (1, (0.42, 0.58), (0.16, 0.23), (-250, 0)),
    "squamous": (1, (0.28, 0.46), (0.2, 0.3), (-50, 50)),
    "covid19": (8, (0.45, 0.65), (0.15, 0.25), (-550, -350)),
    "healthy": (0, (0, 0), (0, 0), (0, 0)),
}


@dataclass(frozen=True)
class Case:
    finding: str
    sex: str  # M or F
    centre: int = 0
    split: str = ""


def draw_scan(case: Case, shape: tuple[int, int, int], random: np.random.Generator) -> Array:
    """Hounsfield units, on axes that run to the head, the back and the left.

    A tumour's place and size overlap between the two kinds, and sex shows in the body's outline,
    so a model can learn to take sex for a sign of the kind.
    """
    noise, offset, zoom = _SCANNERS[case.centre % len(_SCANNERS)]
    is_female = case.sex == "F"
    build = zoom * random.uniform(0.92, 1.06, 2) * (0.92 if is_female else 1)
    z, y, x = np.meshgrid(
        *((2 * np.arange(n) + 1) / n - 1 for n in shape), indexing="ij", sparse=True
    )
    x, y = (x - random.normal(0, 0.02)) / build[0], (y - random.normal(0, 0.02)) / build[1]

    def inside(*offsets: Array, edge: float = 0.05) -> Array:
        distance = np.sqrt(sum(part**2 for part in offsets))
        return np.asarray(0.5 - 0.5 * np.tanh((distance - 1) / edge))

    body = inside(x / 0.9, y / 0.68)
    if is_female:
        body = np.maximum(body, inside((np.abs(x) - 0.4) / 0.42, (y + 0.42) / 0.33, z / 1.3))
    heart = inside((x - 0.1) / 0.26, (y + 0.2) / 0.26, (z + 0.3) / 0.6)
    lungs = inside((np.abs(x) - 0.42) / 0.33, y / 0.5, z / 1.3) * (1 - heart)
    tissue = np.full(shape, random.normal(-850, 25))
    count, outwards, radii, densities = _LESIONS[case.finding]
    for _ in range(count):
        across = random.choice([-1, 1]) * random.uniform(*outwards)
        back, up, radius = *random.uniform([-0.1, -0.4], [0.25, 0.4]), random.uniform(*radii)
        lesion = inside((x - across) / radius, (y - back) / radius, (z - up) / radius / 4, edge=0.2)
        tissue += lesion * (random.uniform(*densities) - tissue)
    units = -1000 + 1040 * body + 600 * inside(x / 0.1, (y - 0.45) / 0.1) + lungs * (tissue - 40)
    units += 55 * body * texture(shape[1], 32, random)  # so that no two patients look alike
    return np.asarray(np.rint(units + random.normal(offset, noise, shape)), dtype=np.int16)


def write_scans(
    folder: Path, cases: Sequence[Case], shape: tuple[int, int, int], seed: int = 0
) -> Path:
    """Write a NIfTI file for each case. Returns their table, which is written last."""
    import SimpleITK as sitk

    random = np.random.default_rng(derive_seed(seed, "scans"))
    folder.mkdir(parents=True, exist_ok=True)
    table = io.StringIO()
    rows = csv.writer(table)
    rows.writerow(["image", "label", "patient_id", "sex", "centre", "split"])
    for index, case in enumerate(cases):
        name = f"synthetic-{index:04}"
        image = sitk.GetImageFromArray(draw_scan(case, shape, random))
        image.SetSpacing([_FIELD_OF_VIEW / length for length in reversed(shape)])
        sitk.WriteImage(image, str(folder / f"{name}.nii"))
        rows.writerow([f"{name}.nii", case.finding, name, case.sex, case.centre, case.split])
    write_atomically(folder / "manifest.csv", table.getvalue())
    return folder / "manifest.csv"
