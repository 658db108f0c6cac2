"""Drawn chests for the demo and the tests. They are cartoons, and say nothing about patients."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from fedcxr.files import write_atomically
from fedcxr.randomness import derive_seed
from fedcxr.records import Array

CLASSES = ("clear", "opacity")


@dataclass(frozen=True)
class Hospital:
    """A scanner and a case mix."""

    films: int
    prevalence: float
    gamma: float = 1.0
    noise: float = 0.015
    blur: float = 0.5  # pixels
    zoom: float = 1.0


def draw_chest(
    hospital: Hospital, opacity: bool, female: bool, size: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """A film and its lung mask, both (size, size) uint8."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    build = hospital.zoom * random.uniform(0.9, 1.08, 2) * (0.94 if female else 1)
    x, y = (x - random.normal(0, 0.03)) / build[0], (y - random.normal(0, 0.03)) / build[1]
    x, y = x + random.normal(0, 0.04) * y, y + random.normal(0, 0.04) * x

    def oval(across: Array, down: Array, width: float, height: float, edge: float = 0.06) -> Array:
        return np.asarray(0.5 - 0.5 * np.tanh((np.hypot(across / width, down / height) - 1) / edge))

    heart = oval(x - 0.12, y - 0.33, random.uniform(0.22, 0.32), 0.3)
    lungs = oval(np.abs(x) - 0.37 - 0.06 * y, y + 0.03, 0.27, 0.66) * (1 - heart)
    ribs = np.sin(random.uniform(24, 30) * (y - 0.5 * x**2) + random.uniform(0, 2 * np.pi)) > 0.4
    film = 0.05 + 0.62 * oval(x, y - 0.25, 0.85, 1.2) + 0.2 * oval(x, y, 0.07, 2, 0.4)
    film += lungs * (0.09 * ribs - 0.45 + 0.025 * texture(size, 20, random))
    for _ in range(random.integers(1, 4) if opacity else 0):
        across = x - random.choice([-1, 1]) * random.uniform(0.27, 0.45)
        radius = random.uniform(0.08, 0.15)
        patch = oval(across, y - random.uniform(-0.45, 0.05), radius, radius, 0.4)
        film += lungs * patch * random.uniform(0.2, 0.4) * (1 + 0.4 * texture(size, 40, random))

    image = Image.fromarray(_bytes(film.clip(0, 1) ** hospital.gamma))
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(hospital.blur))) / 255
    return _bytes(blurred + random.normal(0, hospital.noise, film.shape)), _bytes(lungs > 0.5)


def write_site(folder: Path, hospital: Hospital, size: int, seed: int = 0) -> Path:
    """Write a site's films, masks and table. Returns the table, which is written last."""
    random = np.random.default_rng(derive_seed(seed, folder.name))
    folder.mkdir(parents=True, exist_ok=True)
    table = io.StringIO()
    rows = csv.writer(table)
    rows.writerow(["image", "label", "patient_id", "sex", "age", "mask"])
    for index in range(hospital.films):
        opacity, female = index < hospital.prevalence * hospital.films, random.random() < 0.5
        name = f"synthetic-{folder.name}-{index:04}"
        film, mask = f"{name}.png", f"{name}-lungs.png"
        drawn = draw_chest(hospital, opacity, female, size, random)
        for file, pixels in zip((film, mask), drawn, strict=True):
            Image.fromarray(pixels).save(folder / file, compress_level=1)
        rows.writerow([film, CLASSES[opacity], name, "MF"[female], random.integers(18, 90), mask])
    write_atomically(folder / "manifest.csv", table.getvalue())
    return folder / "manifest.csv"


def texture(size: int, grain: int, random: np.random.Generator) -> Array:
    coarse = Image.fromarray(random.standard_normal((grain, grain), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def _bytes(pixels: Array) -> Array:
    return np.asarray((pixels.clip(0, 1) * 255).round().astype(np.uint8))
