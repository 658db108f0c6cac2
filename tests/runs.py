"""Looking into finished runs."""

import json
from pathlib import Path

import pandas as pd

from fedcxr.bundle import Bundle

TINY_BATCH_NORM = {"model.encoder": "test_resnet", "model.weights": "none"}


def weights(run):
    return Bundle.load(Path(run)).weights


def digest(run):
    return Bundle.load(Path(run)).digest()


def profiles(run):
    return {path.name: path.read_bytes() for path in Path(run, "profiles").iterdir()}


def rounds(run):
    return [json.loads(line) for line in Path(run, "rounds.jsonl").read_text().splitlines()]


def read_table(table):
    """With absolute paths, so that it can be changed and saved elsewhere."""
    films = pd.read_csv(table)
    for column in ("image", "mask"):
        films[column] = [str(Path(table).parent / name) for name in films[column]]
    return films


def save_table(films, path):
    films.to_csv(path, index=False)
    return str(path)
