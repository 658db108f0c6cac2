"""Which patient group each film belongs to."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedcxr.config.methods import MISSING, Dro
from fedcxr.records import Array
from fedcxr_site.data import cells
from fedcxr_site.data.dataset import SiteData


def group_names(data: SiteData, settings: Dro, site: str, classes: Sequence[str]) -> Array:
    """A name such as `sex=F, class=normal` for each film."""
    columns = []
    for key in settings.groups:
        if key == "site":
            values = np.full(len(data.labels), site)
        elif key == "class":
            values = np.array(classes)[data.labels]
        else:
            values = column_values(data, key, settings.age_bands)
        columns.append([f"{key}={value}" for value in values.tolist()])
    return np.array([", ".join(parts) for parts in zip(*columns, strict=True)])


def column_values(data: SiteData, key: str, age_bands: Sequence[int]) -> Array:
    """Each film's value in a table column, with ages in bands and spellings made one."""
    values = data.columns.get(key, np.full(len(data.labels), ""))
    if key == "age":
        values = _bands(values, age_bands)
    elif key != "sex":
        values = np.array([_folded(value) for value in values.tolist()])
    return np.where(values == "", MISSING, values)


def _folded(value: str) -> str:
    return " ".join(value.casefold().split()) if cells.is_stated(value) else ""


def _bands(ages: Array, edges: Sequence[int]) -> Array:
    names = [*(f"{low}-{high - 1}" for low, high in pairwise((0, *edges))), f"{edges[-1]}+"]
    return np.array([age and names[np.digitize(float(age), edges)] for age in ages.tolist()])
