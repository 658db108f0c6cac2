"""The federation that `fedcxr simulate` runs when it is given no config."""

from typing import Any

from fedcxr.config.model import COMPACT
from fedcxr.config.run import Modality
from fedcxr.experiments.ct_phantoms import Case, write_scans
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from fedcxr.files import cache_folder

_SIZE = 96
_HOSPITALS = {
    "city": Hospital(films=360, prevalence=0.45),
    "district": Hospital(films=240, prevalence=0.25, gamma=1.6, noise=0.03, zoom=0.9),
    "rural": Hospital(films=160, prevalence=0.6, gamma=0.7, blur=0.9, zoom=1.1),
    "clinic": Hospital(films=160, prevalence=0.2, gamma=1.3, noise=0.025, blur=0.8, zoom=0.95),
}
_CT_SHAPE = (12, 32, 32)
_CT_CENTRES = {0: (70, 70), 1: (70, 50), 2: (50, 60)}  # healthy and ill patients


def demo_config(modality: Modality = "xray") -> dict[str, Any]:
    """Draws the phantoms into the cache, unless they are there already."""
    return _ct_config() if modality == "ct" else _xray_config()


def _ct_config() -> dict[str, Any]:
    """One pooled table, split by its centre column."""
    table = cache_folder() / "synthetic-ct-demo" / "manifest.csv"
    if not table.exists():
        cases = [
            Case(finding, "MF"[index % 2], centre)
            for centre, (healthy, ill) in _CT_CENTRES.items()
            for index, finding in enumerate(["healthy"] * healthy + ["covid19"] * ill)
        ]
        write_scans(table.parent, cases, _CT_SHAPE)
    return {
        "task": {"modality": "ct", "classes": ["healthy", "covid19"]},
        "sites": {"centre": {"data": table, "split_by": "centre"}},
        "model": {
            "encoder": COMPACT,
            "image_size": _CT_SHAPE[1],
            "pooled_stages": 3,
            "volume": {"depth": 4, "chunk": 32},
        },
        "rounds": 8,
        "training": {"local_steps": 10},
        "dro": {"groups": ["site"]},
    }


def _xray_config() -> dict[str, Any]:
    sites: dict[str, dict[str, Any]] = {}
    for name, hospital in _HOSPITALS.items():
        table = cache_folder() / "synthetic-demo" / name / "manifest.csv"
        if not table.exists():
            write_site(table.parent, hospital, _SIZE)
        sites[name] = {"data": table}
    # Its labels score the result, and touch nothing else.
    sites["clinic"] |= {"labels": "evaluate-only", "prevalence": {"opacity": 0.2}}
    return {
        "task": {"classes": CLASSES},
        "sites": sites,
        "model": {"encoder": COMPACT, "image_size": _SIZE},
        "rounds": 10,
        "training": {"local_steps": 12},
    }
