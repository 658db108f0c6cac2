"""The federation that `fedcxr simulate` runs when it is given no config."""

from typing import Any

from fedcxr.config.model import COMPACT
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from fedcxr.files import cache_folder

_SIZE = 96
_HOSPITALS = {
    "city": Hospital(films=360, prevalence=0.45),
    "district": Hospital(films=240, prevalence=0.25, gamma=1.6, noise=0.03, zoom=0.9),
    "rural": Hospital(films=160, prevalence=0.6, gamma=0.7, blur=0.9, zoom=1.1),
    "clinic": Hospital(films=160, prevalence=0.2, gamma=1.3, noise=0.025, blur=0.8, zoom=0.95),
}


def demo_config() -> dict[str, Any]:
    """Draws the phantoms into the cache, unless they are there already."""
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
