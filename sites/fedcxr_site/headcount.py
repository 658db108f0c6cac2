"""Counts of training films from which no withheld class or group follows by subtraction.

Where the patients in withheld classes are themselves too few, every count leaves them out. Where
those in withheld groups are, they are counted with the largest group of their class.
"""

from typing import Any

import numpy as np

from fedcxr.aggregates import Count, LossSum
from fedcxr.protocol import Trained
from fedcxr.records import Array
from fedcxr_site.data.dataset import SiteData


class Headcount:
    def __init__(self, data: SiteData, groups: Array, minimum: int) -> None:
        """`groups` names the group of each of the site's films."""
        self._data, self._minimum = data, minimum
        self.rows = data.rows("train")
        withheld = self._withheld(data.labels)
        if data.count_patients(self.rows[withheld]) < minimum:
            self.rows = self.rows[~withheld]
        self.total = self.count(self.rows)
        self.classes: dict[int, Count] = self._large(data.labels)

        groups, withheld = groups.copy(), self._withheld(groups)
        labels = data.labels[self.rows]
        for label in np.unique(labels):
            strays = self.rows[withheld & (labels == label)]
            hosts = self.rows[~withheld & (labels == label)]
            hosts = hosts if len(hosts) else self.rows[~withheld]
            if len(hosts) and data.count_patients(strays) < minimum:
                names, sizes = np.unique(groups[hosts], return_counts=True)
                groups[strays] = names[sizes.argmax()]
        self.groups: dict[str, Count] = self._large(groups)

    def count(self, rows: Array) -> Count:
        return Count(films=len(rows), patients=self._data.count_patients(rows))

    def restate(self, reply: Trained) -> Trained:
        """A round's reply with these counts in place of the true ones. Means are unchanged."""
        losses = {
            group: _rescaled(loss, self.groups[group])
            for group, loss in reply.losses.items()
            if group in self.groups
        }
        update = reply.update
        if update and update.patients > self.total.patients:
            update = update.replace(patients=self.total.patients)
        alignment = reply.alignment and _rescaled(reply.alignment, self.total)
        return reply.replace(losses=losses, update=update, alignment=alignment)

    def _large(self, keys: Array) -> dict[Any, Count]:
        own = keys[self.rows]
        counts = {key: self.count(self.rows[own == key]) for key in np.unique(own).tolist()}
        return {key: count for key, count in counts.items() if count.patients >= self._minimum}

    def _withheld(self, keys: Array) -> Array:
        return ~np.isin(keys[self.rows], list(self._large(keys)))


def _rescaled(loss: LossSum, count: Count) -> LossSum:
    total = loss.total if loss.films == count.films else loss.mean * count.films
    return LossSum(films=count.films, patients=count.patients, total=total)
