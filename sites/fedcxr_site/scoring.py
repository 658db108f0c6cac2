"""How the loaded model does on one split of a site's films."""

import numpy as np
import torch

from fedcxr.aggregates import Dice, Scores
from fedcxr.config.policy import Policy
from fedcxr.methods.prevalence import log_softmax
from fedcxr.methods.segmentation import dice
from fedcxr.metrics.classification import score
from fedcxr_site.data.dataset import NO_LABEL, SiteData, SplitName
from fedcxr_site.runner import Runner


def score_labels(runner: Runner, data: SiteData, split: SplitName, policy: Policy) -> Scores | None:
    rows = np.flatnonzero((data.splits == split) & (data.labels != NO_LABEL))
    if not len(rows):
        return None
    log_probabilities = log_softmax(runner.logits(runner.pooled(data.images, rows)))
    minimum = policy.min_patients_per_scored_class
    return score(log_probabilities, data.labels[rows], data.patients[rows], minimum)


def score_masks(runner: Runner, data: SiteData, split: SplitName) -> Dice | None:
    rows = np.flatnonzero((data.splits == split) & data.has_mask)
    if runner.network.decoder is None or not len(rows):
        return None
    scores = []
    for some, outputs in runner.outputs(data.images, rows):
        assert outputs.mask_logits is not None
        masks = runner.tensor(data.masks, some) > 0.5
        scores.append(dice((outputs.mask_logits[: len(some)] > 0).float(), masks.float()))
    mean = float(torch.cat(scores).mean())
    return Dice(films=len(rows), patients=data.count_patients(rows), mean=mean)
