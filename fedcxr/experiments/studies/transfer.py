"""The transfer study: does a model lose more going from cohort A to B than from B to A?"""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedcxr.config.data import Split
from fedcxr.config.study import TransferPlan
from fedcxr.errors import DataError
from fedcxr.experiments.studies.design import Fold, Splits, split_cohort
from fedcxr.experiments.studies.figures import Examiner, class_order
from fedcxr.experiments.studies.folder import open_study
from fedcxr.experiments.studies.transfer_analysis import Condition, analyse
from fedcxr.experiments.studies.transfer_jobs import Encode, Trial, is_frozen
from fedcxr.experiments.studies.transfer_report import transfer_report
from fedcxr.experiments.studies.workbench import Cohort, Job, Observer, check_models, do_jobs
from fedcxr.files import write_atomically
from fedcxr.randomness import derive_seed
from fedcxr.records import Array
from fedcxr_server.report.page import REPORT_FILE
from fedcxr_site.data.dataset import NO_LABEL, SiteData

_FILMS_A_JOB = 128


def run_transfer(
    plan: TransferPlan, path: Path, *, resume: bool, ray_address: str | None, observe: Observer
) -> dict[str, pd.DataFrame]:
    study = _Study(plan)
    check_models(plan.architectures.values())
    fingerprints = {name: cohort.fingerprint for name, cohort in study.cohorts.items()}
    with open_study(path, "transfer", plan, fingerprints, resume=resume) as folder:
        for (seed, fold), manifest in study.manifests():
            folder.write_table(f"splits/seed-{seed}-fold-{fold}", manifest)
        encodings, trials = study.jobs()
        distinct = {trial.key: trial for runs in trials.values() for row in runs for trial in row}
        stages: dict[str, Any] = {"encoding": encodings, "training": list(distinct.values())}
        do_jobs(stages, folder, plan.shared.simulation, ray_address, observe)

        order = class_order(plan.shared)
        examiners = {
            name: Examiner(name, order[data.labels], data.patients, study.tests[name])
            for name, data in study.films.items()
        }
        predictions = {}
        for (architecture, size, source), runs in trials.items():
            results = [[folder.result(trial.key) for trial in row] for row in runs]
            for target in examiners:
                condition = Condition(architecture, size, source, target)
                predictions[condition] = [[one[target][:, order] for one in row] for row in results]
        sizes = {name: splits.sizes for name, splits in study.splits.items()}
        tables = analyse(plan, predictions, examiners, sizes, observe)
        for name, table in tables.items():
            folder.write_table(name, table)
        write_atomically(path / REPORT_FILE, transfer_report(plan, tables))
    return tables


class _Study:
    def __init__(self, plan: TransferPlan) -> None:
        self._plan, study, shared = plan, plan.study, plan.shared
        whole = shared.model_copy(update={"split": Split(validation=0, test=0)})
        self.cohorts: dict[str, Cohort] = {}
        self.films: dict[str, SiteData] = {}
        for name in shared.sites:
            self.cohorts[name], self.films[name] = Cohort.load(name, whole)
        self.splits = {
            name: split_cohort(name, self.films[name], study, shared.task.classes, shared.seed)
            for name in plan.cohorts
        }
        self.tests = {name: splits.holdouts for name, splits in self.splits.items()}
        for name in plan.extra_cohorts:
            if not len(rows := np.flatnonzero(self.films[name].labels != NO_LABEL)):
                raise DataError(f"{name} has no labelled film to score. Take it out of `sites`.")
            self.tests[name] = [rows] * study.seeds
        for name, splits in self.splits.items():
            self._require_patients(name, splits)

    def _require_patients(self, name: str, splits: Splits) -> None:
        classes, size = self._plan.shared.task.classes, min(splits.sizes.values())
        least = max(config.policy.min_patients for config in self._plan.architectures.values())
        for row, label in product(splits.folds, range(len(classes))):
            for fold in row:
                count = self.films[name].count_patients(fold.training[label : size : len(classes)])
                if count < least:
                    raise DataError(
                        f"A training set of {size} films from {name} has {count} patients with "
                        f"{classes[label]}, and `policy.min_patients` is {least}. Raise the "
                        "smallest of `study.sizes`, add patients, or lower that minimum."
                    )

    def jobs(self) -> tuple[list[Job], dict[tuple[str, int, str], list[list[Trial]]]]:
        """The encodings, and by (architecture, size, source) the trials of each seed and fold."""
        plan = self._plan
        encodings: list[Job] = []
        trials = {}
        for index, (architecture, config) in enumerate(plan.architectures.items()):
            keys: dict[str, list[str]] = {}
            for number, name in enumerate(self.cohorts if is_frozen(config) else ()):
                rows = self._used_rows(name)
                for start in range(0, len(rows), _FILMS_A_JOB):
                    keys.setdefault(name, []).append(key := f"features-{index}-{number}-{start}")
                    some = rows[start : start + _FILMS_A_JOB]
                    encodings.append(Encode(key, config, self.cohorts[name], some))
            for size, source in product(plan.study.sizes, plan.cohorts):
                trials[architecture, size, source] = [
                    [
                        self._trial(architecture, size, source, seed, fold, keys)
                        for fold in range(plan.study.folds)
                    ]
                    for seed in range(plan.study.seeds)
                ]
        return encodings, trials

    def _trial(
        self,
        architecture: str,
        size: int,
        source: str,
        seed: int,
        fold: int,
        encodings: Mapping[str, list[str]],
    ) -> Trial:
        plan, films = self._plan, self.splits[source].sizes[size]
        folds = {name: splits.folds[seed][fold] for name, splits in self.splits.items()}
        own = folds.pop(source)
        numbers = list(plan.architectures).index(architecture), plan.cohorts.index(source)
        return Trial(
            key="-".join(map(str, ("trial", *numbers, films, seed, fold))),
            config=plan.architectures[architecture],
            seed=derive_seed(plan.shared.seed, seed, fold),
            cohorts=self.cohorts,
            source=source,
            fold=Fold(own.training[:films], own.validation),
            tests={name: rows[seed] for name, rows in self.tests.items()},
            unlabelled={name: other.training for name, other in folds.items() if plan.study.adapt},
            encodings=encodings,
        )

    def _used_rows(self, name: str) -> Array:
        folds = self.splits[name].folds if name in self.splits else []
        training = [fold.training for row in folds for fold in row]
        return np.unique(np.concatenate([*self.tests[name], *training]))

    def manifests(self) -> Iterator[tuple[tuple[int, int], pd.DataFrame]]:
        """A training film is in the sets of `smallest_size` and of every larger size."""
        study, classes = self._plan.study, np.array(self._plan.shared.task.classes)
        for seed, number in product(range(study.seeds), range(study.folds)):
            parts = []
            for name, splits in self.splits.items():
                data, fold = self.films[name], splits.folds[seed][number]
                held = {
                    "train": fold.training,
                    "validation": fold.validation,
                    "test": splits.holdouts[seed],
                }
                rows = np.concatenate(list(held.values()))
                steps = np.searchsorted(
                    list(splits.sizes.values()), range(len(held["train"])), "right"
                )
                columns = {
                    "cohort": name,
                    "image": [data.names[row] for row in rows],
                    "label": classes[data.labels[rows]],
                    "patient_id": data.patients[rows],
                    "split": np.repeat(list(held), [len(some) for some in held.values()]),
                }
                smallest = pd.Series(np.array(study.sizes)[steps], dtype="Int64")
                parts.append(pd.DataFrame(columns).assign(smallest_size=smallest))
            yield (seed, number), pd.concat(parts)
