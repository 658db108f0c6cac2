"""How the loaded model does on one split of a site's films."""

import numpy as np
import torch

from fedcxr.aggregates import Dice, Scores
from fedcxr.config.policy import Policy
from fedcxr.methods.prevalence import log_softmax
from fedcxr.methods.segmentation import dice
from fedcxr.metrics.classification import score
from fedcxr.metrics.performance import Answers
from fedcxr.records import Array
from fedcxr_site.data.dataset import NO_LABEL, SiteData, SplitName
from fedcxr_site.runner import Runner


def answers_for(runner: Runner, pooled: Array, data: SiteData, split: SplitName) -> Answers:
    """For a split's labelled films, from the `pooled` features of all its films."""
    rows = data.rows(split)
    answers = Answers(log_softmax(runner.logits(pooled)), data.labels[rows], data.patients[rows])
    return answers[answers.labels != NO_LABEL]


def score_labels(answers: Answers, policy: Policy) -> Scores | None:
    if not len(answers.labels):
        return None
    minimum = policy.min_patients_per_scored_class
    return score(answers.log_probabilities, answers.labels, answers.patients, minimum)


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
