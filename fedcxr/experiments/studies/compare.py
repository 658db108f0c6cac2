"""The comparison: variants and baselines over seeds, all tested on each seed's same films."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedcxr.config.study import FEDAVG, FINE_TUNING, LOCAL, POOLED, SEQUENTIAL, ComparePlan
from fedcxr.errors import DataError
from fedcxr.experiments.studies.compare_analysis import analyse
from fedcxr.experiments.studies.compare_jobs import Entrant, Stage
from fedcxr.experiments.studies.compare_report import compare_report
from fedcxr.experiments.studies.figures import Examiner, Predictions, class_order
from fedcxr.experiments.studies.folder import open_study
from fedcxr.experiments.studies.workbench import Cohort, Observer, check_models, do_jobs
from fedcxr.files import write_atomically
from fedcxr.records import Array
from fedcxr_server.report.page import REPORT_FILE
from fedcxr_site.data.dataset import NO_LABEL, SiteData


@dataclass(frozen=True)
class _Model:
    """One of a method's models: its only one, or the one for `site`."""

    method: str
    stages: Sequence[Stage]
    site: str | None = None


def run_compare(
    plan: ComparePlan, path: Path, *, resume: bool, ray_address: str | None, observe: Observer
) -> dict[str, pd.DataFrame]:
    study = _Study(plan)
    check_models([*plan.variants.values(), *plan.baselines.values()])
    with open_study(path, "compare", plan, study.fingerprints, resume=resume) as folder:
        for seed, manifest in study.manifests():
            folder.write_table(f"splits/seed-{seed}", manifest)
        models = list(study.models())
        entrants = [study.entrants(model) for model in models]
        by_seed = [entrant for column in zip(*entrants, strict=True) for entrant in column]
        do_jobs({"training": by_seed}, folder, plan.shared.simulation, ray_address, observe)

        order = class_order(plan.shared)
        predictions: dict[tuple[str, str], Predictions] = {}
        across: dict[tuple[str, str], Predictions] = {}
        for model, row in zip(models, entrants, strict=True):
            results = [folder.result(entrant.key) for entrant in row]
            for site in row[0].tests:
                predicted = [[result[site][:, order]] for result in results]
                if model.site in (None, site):
                    predictions[model.method, site] = predicted
                if model.site and model.method == LOCAL:
                    across[model.site, site] = predicted
        examiners = {}
        for site, rows in study.tests.items():
            data = study.films[site][0]
            examiners[site] = Examiner(site, order[data.labels], data.patients, rows)
        tables = analyse(plan, predictions, across, examiners, observe)
        for name, table in tables.items():
            folder.write_table(name, table)
        write_atomically(path / REPORT_FILE, compare_report(plan, tables, study.notes))
    return tables


class _Study:
    def __init__(self, plan: ComparePlan) -> None:
        self._plan, shared = plan, plan.shared
        self._seeds = range(shared.seed, shared.seed + plan.study.seeds)
        self._cohorts: dict[int, dict[str, Cohort]] = {seed: {} for seed in self._seeds}
        self.films: dict[str, list[SiteData]] = {name: [] for name in shared.sites}
        self.fingerprints: dict[str, str] = {}
        self.tests: dict[str, list[Array]] = {}
        self.notes: list[str] = []
        for name, films in self.films.items():
            for seed in self._seeds:
                cohort, data = Cohort.load(name, shared.model_copy(update={"seed": seed}))
                self._cohorts[seed][name] = cohort
                films.append(data)
            self.fingerprints[name] = " ".join(data.fingerprint[:16] for data in films)
            tests = [
                np.flatnonzero((data.splits == "test") & (data.labels != NO_LABEL))
                for data in films
            ]
            if all(map(len, tests)):
                self.tests[name] = tests
            else:
                self.notes.append(f"{name} has no labelled test films, so it is not scored.")
        if not self.tests:
            raise DataError("No site has labelled test films to compare on. Raise `split.test`.")

    def models(self) -> Iterator[_Model]:
        plan = self._plan
        for name, config in plan.variants.items():
            yield _Model(name, [Stage(config, list(config.sites))])
        labelled = [name for name in plan.shared.sites if name in plan.shared.labelled_sites]
        able = [name for name in labelled if self._can_train([name])]
        if plan.baselines.keys() & {LOCAL, FINE_TUNING, SEQUENTIAL}:
            self.notes += [
                f"{name} has too few patients of some class to train by itself, so it has no "
                "local-only or fine-tuned model, and sequential training passes it by."
                for name in labelled
                if name not in able
            ]
        for name, config in plan.baselines.items():
            if name in (FEDAVG, POOLED):
                yield _Model(name, [Stage(config, labelled, pooled=name == POOLED)])
            elif name == LOCAL:
                yield from (_Model(name, [Stage(config, [site])], site) for site in able)
            elif name == SEQUENTIAL and able:
                later = [Stage(plan.continuing[name], [site]) for site in able[1:]]
                yield _Model(name, [Stage(config, able[:1]), *later])
            for site in able if name == FINE_TUNING else ():
                if self._can_train(others := [other for other in labelled if other != site]):
                    tuning = Stage(plan.continuing[name], [site])
                    yield _Model(name, [Stage(config, others, pooled=True), tuning], site)
                else:
                    self.notes.append(f"The other sites cannot train a model for {site} to tune.")

    def _can_train(self, sites: Sequence[str]) -> bool:
        shared = self._plan.shared
        patients = np.zeros((len(self._seeds), len(shared.task.classes)))
        for site in sites:
            for counts, data in zip(patients, self.films[site], strict=True):
                rows = data.rows("train")
                for label in range(len(counts)):
                    counts[label] += data.count_patients(rows[data.labels[rows] == label])
        return bool(patients.min() >= shared.policy.min_patients)

    def entrants(self, model: _Model) -> list[Entrant]:
        plan = self._plan
        parts = [_folder_name(model.method, [*plan.variants, *plan.baselines])]
        if model.site:
            parts.append(_folder_name(model.site, list(plan.shared.sites)))
        everywhere = model.method != FINE_TUNING
        return [
            Entrant(
                key="-".join([*parts, f"seed-{seed}"]),
                folder=Path("runs", *parts, f"seed-{seed}"),
                seed=seed,
                stages=model.stages,
                cohorts=self._cohorts[seed],
                tests={
                    site: rows[index]
                    for site, rows in self.tests.items()
                    if everywhere or site == model.site
                },
            )
            for index, seed in enumerate(self._seeds)
        ]

    def manifests(self) -> Iterator[tuple[int, pd.DataFrame]]:
        classes = np.array([*self._plan.shared.task.classes, ""])  # NO_LABEL is the last
        for index, seed in enumerate(self._seeds):
            sites = {name: films[index] for name, films in self.films.items()}
            parts = [
                {
                    "site": name,
                    "image": data.names,
                    "label": classes[data.labels],
                    "patient_id": data.patients,
                    "split": data.splits,
                }
                for name, data in sites.items()
            ]
            yield seed, pd.concat(map(pd.DataFrame, parts))


def _folder_name(name: str, among: list[str]) -> str:
    """Numbered, since names that differ may have the same safe letters."""
    letters = re.sub(r"[^A-Za-z0-9.=_-]+", "_", name)[:60].rstrip(".")
    return f"{among.index(name) + 1}-{letters}"
