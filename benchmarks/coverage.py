"""How often each 95% interval covers a known truth, on synthetic scores."""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fedcxr.methods.prevalence import log_softmax
from fedcxr.metrics.calibration import bin_count, ece
from fedcxr.metrics.performance import Answers, compare, performance

CLASSES = (0, 1)
POPULATION = 400_000


@dataclass(frozen=True)
class Scenario:
    patients: int
    auroc: float = 0.9  # if cases spread as the others do
    prevalence: float = 0.43
    extra_films: float = 0  # the mean number of a patient's films after the first
    case_spread: float = 1
    overconfidence: float = 1


SCENARIOS = {
    "28 films": Scenario(28),
    "28 films, AUROC 0.7": Scenario(28, auroc=0.7, overconfidence=3),
    "28 films, AUROC 0.98": Scenario(28, auroc=0.98),
    "28 patients, 3 films each": Scenario(28, extra_films=2, overconfidence=2),
    "106 films, 10% cases": Scenario(106, prevalence=0.1, case_spread=1.5),
    "2,000 films, calibrated": Scenario(2000),
    "2,000 films": Scenario(2000, case_spread=1.5, overconfidence=3),
    "1,000 patients, 3 films each": Scenario(1000, extra_films=2, overconfidence=3),
}


def draw(scenario: Scenario, patients: int, random: np.random.Generator) -> list[Answers]:
    """A model's answers and a weaker rival's. A patient's films correlate at 0.7."""
    owner = np.repeat(np.arange(patients), 1 + random.poisson(scenario.extra_films, patients))
    labels = (random.random(patients) < scenario.prevalence).astype(int)[owner]

    def noise() -> np.ndarray:
        shared, own = random.normal(size=patients)[owner], random.normal(size=len(owner))
        return np.sqrt(0.7) * shared + np.sqrt(0.3) * own

    gap, first = np.sqrt(2) * ndtri(scenario.auroc), noise()
    models = []
    for separation, error in ((gap, first), (0.8 * gap, 0.8 * first + 0.6 * noise())):
        scores = separation * (labels - 0.5) + error * np.where(labels, scenario.case_spread, 1)
        logits = scenario.overconfidence * separation * scores
        logits += np.log(scenario.prevalence / (1 - scenario.prevalence))
        models.append(Answers(log_softmax(np.stack([0 * logits, logits], 1)), labels, owner))
    return models


def figures(ours: Answers, rival: Answers) -> dict:
    overall, baseline = performance(ours, CLASSES), compare(ours, rival, CLASSES)
    found = dict(overall) | dict(overall.classes[1])
    found |= {"auroc_gain": baseline.auroc_gain, "accuracy_gain": baseline.accuracy_gain}
    return {name: figure for name, figure in found.items() if hasattr(figure, "low")}


def coverage(
    scenario: Scenario, trials: int, population: int = POPULATION, seed: int = 0
) -> dict[str, float]:
    """Over samples in which a site would score by class: three patients of each, or more."""
    random = np.random.default_rng(seed)
    ours, rival = draw(scenario, population, random)
    truth = {name: figure.value for name, figure in figures(ours, rival).items()}
    bins = bin_count(scenario.patients)
    truth["ece"] = ece(np.exp(ours.log_probabilities), ours.labels, ours.patients, bins)[0].value
    del truth["ece_debiased"]  # It has the same interval.
    hits = []
    while len(hits) < trials:
        ours, rival = draw(scenario, scenario.patients, random)
        if min(ours.count(ours.labels == label)["patients"] for label in CLASSES) >= 3:
            found = figures(ours, rival)
            both = [name for name in truth if name in found]
            hits.append({name: found[name].low <= truth[name] <= found[name].high for name in both})
    return pd.DataFrame(hits, columns=list(truth)).astype(float).mean().to_dict()


def main() -> None:
    from harness import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    results = {
        name: coverage(scenario, given.trials, seed=given.seed)
        for name, scenario in SCENARIOS.items()
    }
    cells = pd.DataFrame(results).map("{:.1%}".format, na_action="ignore").fillna("n/a")
    print_table(["figure", *cells], cells.itertuples())


if __name__ == "__main__":
    main()
