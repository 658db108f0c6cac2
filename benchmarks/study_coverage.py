"""How often the studies' 95% intervals cover a known truth, and their tests reject a true null.

Everything here is synthetic. Scores are normal, with parts that a patient's films share, that all
models share, and that a seed's folds share.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from fedcxr.experiments.studies.figures import Examiner
from fedcxr.experiments.studies.transfer_analysis import contrasts
from fedcxr.metrics.comparison import delong, delong_test, mcnemar, sign_flip_test

SEED_SPREAD = FOLD_SPREAD = 0.15  # of the distance between the classes' scores


@dataclass(frozen=True)
class Design:
    seeds: int
    folds: int
    films: int  # that each seed tests on
    films_a_patient: int = 1
    overlap: float = 0.0  # the share of a cohort in each test set; 0 keeps them apart
    wobble: float = 1.0  # how much training varies


DESIGNS = {
    "6 seeds × 5 folds, 28 films": Design(6, 5, 28),
    "the same, 48 films of 16 patients": Design(6, 5, 48, 3),
    "the same, 300 films": Design(6, 5, 300),
    "the same, and training never varies": Design(6, 1, 300, wobble=0),
    "5 overlapping splits, 28 films": Design(5, 1, 28, overlap=0.2),
    "the same, 48 films of 16 patients ": Design(5, 1, 48, 3, overlap=0.2),
    "the same, 300 films ": Design(5, 1, 300, overlap=0.2),
}


class Cohort:
    def __init__(self, design, name, random):
        self.design, self.random = design, random
        tested = design.films // design.films_a_patient // 2  # patients of each class
        held = round(tested / design.overlap) if design.overlap else tested * design.seeds
        self.patients = np.repeat(np.arange(2 * held), design.films_a_patient)
        self.labels = self.patients % 2
        pairs = [
            random.permutation(held)[:tested] if design.overlap else part
            for part in np.array_split(np.arange(held), design.seeds)
        ]
        rows = [np.flatnonzero(np.isin(self.patients // 2, some)) for some in pairs]
        self.examiner = Examiner(name, self.labels, self.patients, rows, resamples=200)

    def redraw(self):
        """New patients, and how hard each of their films is for every model."""
        noise = self.random.standard_normal((2, len(self.labels)))
        self.hardness = np.sqrt(0.5) * noise[0][self.patients] + np.sqrt(0.2) * noise[1]

    def predictions(self, distance, wobble):
        """Scores have variance 1 within a class."""
        normal, design = self.random.standard_normal, self.design
        own = self.hardness + np.sqrt(0.2) * normal(len(self.labels))
        seeds = []
        for rows in self.examiner.rows:
            spread = SEED_SPREAD * normal() + FOLD_SPREAD * normal((design.folds, 1))
            scores = (distance + wobble * spread) * (self.labels[rows] - 0.5) + own[rows]
            chances = expit(scores + np.sqrt(0.1) * normal(scores.shape))
            seeds.append(np.stack([1 - chances, chances], axis=-1))
        return seeds

    def auroc(self, distance):
        predicted = self.predictions(distance, self.design.wobble)
        return self.examiner.figures(predicted, calibration=False)["auroc"]


def true_auroc(distance, design):
    return ndtr(distance / np.sqrt(2 + design.wobble**2 * (SEED_SPREAD**2 + FOLD_SPREAD**2)))


def simulate(design, repeats, seed=0):
    """The share of repeats in which each interval covered, or each test rejected."""
    random, seen = np.random.default_rng(seed), defaultdict(list)
    a, b = Cohort(design, "a", random), Cohort(design, "b", random)
    high, low = 2.0, 0.8  # AUROC 0.92 and 0.71
    for _ in range(repeats):
        a.redraw()
        b.redraw()
        aa, ab, bb, ba = a.auroc(high), b.auroc(low), b.auroc(high), a.auroc(low)
        double = contrasts(aa, ab, bb, ba)["double_difference"]
        for name, figure, truth in (
            ("AUROC", aa, true_auroc(high, design)),
            ("paired difference", aa - ba, true_auroc(high, design) - true_auroc(low, design)),
            ("double difference", double, 0),
        ):
            for kind, bounds in (("image", figure.interval()), ("run", figure.run_bootstrap())):
                seen[f"{name}, {kind}"].append(bounds.low <= truth <= bounds.high)
        published = double.independent_runs_bootstrap(random)
        seen["as published"].append(published.low <= 0 <= published.high)
        if not design.overlap:
            seen["permutation"].append(sign_flip_test(double.seeds) <= 0.05)
            for name, p in _equal_models(a, low).items():
                seen[name].append(p <= 0.05)
    return {name: float(np.mean(outcomes)) for name, outcomes in seen.items()}


def _equal_models(cohort, distance):
    labels, patients = cohort.examiner.labels, cohort.examiner.patients
    both = [[folds.mean(0) for folds in cohort.predictions(distance, wobble=0)] for _ in range(2)]
    right = [np.concatenate(seeds).argmax(1) == np.concatenate(labels) for seeds in both]
    return {
        "DeLong": delong_test(list(map(delong, *both, labels, patients)))[1],
        "McNemar": mcnemar(*right, np.concatenate(patients)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=600)
    repeats = parser.parse_args().repeats
    results = {name: simulate(design, repeats) for name, design in DESIGNS.items()}
    columns = list(next(iter(results.values())))
    print("| design |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, shares in results.items():
        cells = (f"{shares[column]:.1%}" if column in shares else "" for column in columns)
        print(f"| {name.strip()} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
