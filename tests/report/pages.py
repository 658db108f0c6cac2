"""Stored runs to change, and reading what is written about them."""

import copy
import html
import json
import re
from pathlib import Path

import yaml

import fedcxr

RELEASED = Path(__file__).parent / "format1"  # the demo, as the first release stored it
SCRIPT = "<script>"
HOSTILE = [
    "<script>document.title='hacked'</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></svg></table>{{ 7 * 7 }}",
    "[link](http://a.invalid) | *b* `c` www.a.invalid",
    "W" * 64,
]


class Stored:
    """The three files that a report is made from."""

    def __init__(self, folder):
        self.summary = json.loads((folder / "summary.json").read_text())
        self.rounds = list(map(json.loads, (folder / "rounds.jsonl").read_text().splitlines()))
        self.config = yaml.safe_load((folder / "config.yaml").read_text())
        self.sites = self.summary["sites"]

    def report(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "summary.json").write_text(json.dumps(self.summary))
        (folder / "rounds.jsonl").write_text("\n".join(map(json.dumps, self.rounds)))
        (folder / "config.yaml").write_text(yaml.safe_dump(self.config))
        return fedcxr.report(folder)


def crowd(run, sites):
    """The run's site `north` many times over, with four classes and hostile names."""
    stored = Stored(run)
    names, classes = (
        [*HOSTILE, *(f"hospital {n}" for n in range(5, sites))],
        ["normal", *HOSTILE[::2]],
    )
    site = stored.sites["north"] | {"triage": None}
    site["groups"][HOSTILE[1]] = {HOSTILE[0]: site["performance"], HOSTILE[4]: site["performance"]}
    for scores in (site["performance"], *site["groups"]["sex"].values()):
        scores["classes"] = dict.fromkeys(classes, site["performance"]["classes"]["normal"])
    site["curves"] = dict.fromkeys(classes, site["curves"]["tuberculosis"])
    site["training_films"] = dict.fromkeys(classes, 25)
    site["left_out"] = {HOSTILE[0]: 2}
    stored.summary |= {
        "classes": classes,
        "positive_class": None,
        "triage_minimum": None,
        "single_site_classes": {classes[1]: names[0]},
        "sites": {name: copy.deepcopy(site) for name in names},
    }
    stored.config["task"]["classes"] = classes
    stored.config |= {"sites": {name: {} for name in names}, "opacities": None}
    for line in stored.rounds:
        for key in ("training_loss", "alignment_loss", "validation"):
            line[key] = dict.fromkeys(names, line[key]["north"]) if "north" in line[key] else {}
        line["group_weights"] = dict.fromkeys(names, 0.01) if line["round"] else {}
    return stored


def words(report):
    """The page's text, as one line."""
    body = report.read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def figure(value, low, high):
    return {"value": value, "low": low, "high": high}
