"""Each group's mean loss in a round."""

import numpy as np

from fedcxr.aggregates import LossSum
from fedcxr.config.policy import Policy
from fedcxr.methods.classification import Classification
from fedcxr.records import Array
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.runner import Runner


def group_losses(
    runner: Runner,
    data: SiteData,
    groups: Array,
    classification: Classification,
    policy: Policy,
    random: np.random.Generator,
) -> dict[str, LossSum]:
    """Scaled to each whole group: the numbers drawn would give away a withheld group's weight."""
    training, (drawn, drawn_losses) = data.rows("train"), classification.seen()
    sums = {}
    for group in np.unique(groups[training]).tolist():
        members, seen = training[groups[training] == group], groups[drawn] == group
        patients, losses = data.count_patients(members), drawn_losses[seen]
        if data.count_patients(drawn[seen]) < min(patients, policy.min_patients):
            # Otherwise a group that is seldom drawn could never win its weight back.
            some = random.permutation(np.unique(data.patients[members]))[: policy.min_patients]
            rows = members[np.isin(data.patients[members], some)]
            logits = runner.logits(runner.pooled(data.images, rows))
            losses = classification.losses(logits, data.labels[rows])
        total = float(losses.mean()) * len(members)
        sums[group] = LossSum(films=len(members), patients=patients, total=total)
    return sums
