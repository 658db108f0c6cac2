"""KL-regularised group DRO: mirror ascent on Σ w·ℓ − α·KL(w ‖ uniform).

One step is `log w ← (log w + η·ℓ) / (1 + η·α)`, then normalisation. At α = 0 that is the update of
Sagawa et al. (2020); for α > 0 the weights settle at softmax(ℓ / α). The server takes a round's
steps at once, from each group's mean loss.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from fedcxr.config.methods import Dro
from fedcxr.records import Array, Record


class GroupWeights(Record):
    """The server's groups: those that some site has enough patients to report."""

    films: dict[str, int]
    log_weights: dict[str, float]
    # All that normalising has taken off, by which a site puts a private group on this scale.
    log_normaliser: float

    @classmethod
    def uniform(cls, films: Mapping[str, int]) -> Self:
        log_count = math.log(max(len(films), 1))
        log_weights = dict.fromkeys(films, -log_count)
        return cls(films=dict(films), log_weights=log_weights, log_normaliser=log_count)

    @property
    def weights(self) -> dict[str, float]:
        return {group: math.exp(log_weight) for group, log_weight in self.log_weights.items()}


def ascend(score: float, loss: float, settings: Dro, steps: int) -> float:
    """An unnormalised log weight after `steps` steps at a constant loss."""
    if settings.alpha == 0:
        return score + steps * settings.step_size * loss
    memory = (1 + settings.step_size * settings.alpha) ** -steps
    return memory * score + (1 - memory) * loss / settings.alpha


def update(
    groups: GroupWeights, losses: Mapping[str, float], settings: Dro, steps: int
) -> GroupWeights:
    """A group that did not report keeps its weight; the rest share what they had."""
    old = {group: groups.log_weights[group] for group in losses if group in groups.log_weights}
    if not old:
        return groups
    new = {group: ascend(old[group], losses[group], settings, steps) for group in old}
    excess = float(np.logaddexp.reduce([*new.values()]) - np.logaddexp.reduce([*old.values()]))
    return groups.replace(
        log_weights=groups.log_weights | {group: score - excess for group, score in new.items()},
        log_normaliser=ascend(groups.log_normaliser, 0, settings, steps) + excess,
    )


def film_importance(
    members: Sequence[str], groups: GroupWeights, private_scores: Mapping[str, float]
) -> Array:
    """Each film's part in the federation's loss, given the group that it is a member of."""
    names, index, counts = np.unique(members, return_inverse=True, return_counts=True)
    importance = np.empty(len(names))
    for position, group in enumerate(names.tolist()):
        if group in groups.films:
            log_weight, films = groups.log_weights[group], groups.films[group]
        else:
            score = private_scores.get(group, 0.0)
            log_weight, films = min(score - groups.log_normaliser, 0), counts[position]
        importance[position] = math.exp(max(log_weight, -60)) / films
    return np.asarray(importance[index])


def site_share(groups: GroupWeights, reported: Mapping[str, int], films: int, total: int) -> float:
    """The site's part in the loss, which must enter aggregation because Adam would cancel it.

    Films in groups that it could not report count as they would without DRO.
    """
    weights = groups.weights
    share = sum(weights[group] * count / groups.films[group] for group, count in reported.items())
    return max(share + (films - sum(reported.values())) / total, 1e-12)
