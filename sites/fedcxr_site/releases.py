"""Whose feature statistics a site has released, over all of its runs.

Two means under one encoder that differ by one film give away that film's features. So a set of
patients is described again only if it is the same set, or differs by the policy's minimum.
"""

import hashlib
import json
from collections import defaultdict
from pathlib import Path

from fedcxr.errors import DataError
from fedcxr.files import write_atomically
from fedcxr_site.data.dataset import SiteData

Cohort = frozenset[str]
"""Patients, each known by a hash of their pixels, so that renaming files changes nothing."""


def training_cohorts(data: SiteData) -> set[Cohort]:
    """The sets that a site's statistics describe: each class, and all of them together."""
    films: dict[tuple[int, int], list[bytes]] = defaultdict(list)
    for row in data.rows("train")[:, None]:
        key = int(data.labels[row].item()), int(data.patients[row].item())
        films[key].append(hashlib.sha256(data.images[row].tobytes()).digest())
    classes: dict[int, set[str]] = defaultdict(set)
    for (label, _), digests in films.items():
        classes[label].add(hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16])
    return {*map(frozenset, classes.values()), frozenset().union(*classes.values())}


class Releases:
    """Keyed by the encoder's name, not its weights, which a server could nudge."""

    def __init__(self, folder: Path, encoder: str, cohorts: set[Cohort]) -> None:
        self._path = folder / "released" / f"{encoder.partition('.')[0].casefold()}.json"
        self._cohorts = cohorts
        try:
            past = json.loads(self._path.read_bytes()) if self._path.exists() else []
            self._past: set[Cohort] = set(map(frozenset, past))
        except (ValueError, TypeError):
            raise DataError(
                f"The record of past releases, {self._path}, is damaged. Restore it from a copy."
            ) from None

    def smallest_change(self) -> int | None:
        """How few patients separate today's sets from a released one that is not the same."""
        # A patient who gains a film is both removed and added, and must count once.
        changes = (
            max(len(now - before), len(before - now))
            for now in self._cohorts - self._past
            for before in self._past
        )
        return min(changes, default=None)

    def record(self) -> None:
        if not self._cohorts <= self._past:
            released = self._past | self._cohorts
            write_atomically(self._path, json.dumps(sorted(map(sorted, released))))
            self._past = released
