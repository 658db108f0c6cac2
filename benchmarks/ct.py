"""Chest CT: the real cohort (iraq), group DRO on phantoms (dro), and memory and speed (cost)."""

import multiprocessing
import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    Job,
    options,
    over_seeds,
    predictions,
    print_table,
    read_cohort,
    run_jobs,
    table_of,
)
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

from fedcxr.config.loading import load_config, read_yaml
from fedcxr.config.model import Volume
from fedcxr.experiments.ct_phantoms import FINDINGS, Case, write_scans
from fedcxr_site.data.loading import load_films, load_site_data

CONFIGS = Path(__file__).parents[1] / "configs"
NO_BASELINE = {"evaluation.local_baseline": False}

# The paper gives the total, 734, and the women with either cancer. The rest fill up that total.
TRAINING_SCANS = {"F": (125, 5, 100, 100), "M": (125, 79, 100, 100)}
TEST_SCANS_A_GROUP = 40
PHANTOM_RUN = {
    "task": {"modality": "ct", "classes": FINDINGS},
    "model": {
        "encoder": "compact",
        "image_size": 32,
        "pooled_stages": 3,
        "volume": {"depth": 3, "chunk": 48},
    },
    "split": {"validation": 0},
    "warm_start": False,
    "site_standardisation": False,
    "rounds": 10,
    "selection": {"method": "last"},
    "training": {"local_steps": 25, "batch_size": 16, "schedule": "cosine", "augmentation": 0},
}
OBJECTIVES = {
    "weighted cross-entropy": {},
    "focal loss": {"training.loss": "focal"},
    **{
        f"group DRO, α = {alpha}": {"dro": {"groups": ["sex", "class"], "alpha": alpha}}
        for alpha in (0, 0.5)
    },
}


def tested_scans(run: Path) -> pd.DataFrame:
    """Every site's test scans, with the run's predictions for them."""
    config, tested = load_config(run / "config.yaml"), []
    for name, site in config.sites.items():
        data = load_site_data(
            site,
            classes=config.task.classes,
            labels="train",
            size=config.model.image_size,
            split=config.split,
            seed=config.seed,
            threads=1,
            volume=config.model.volume,
        )
        paths = [str(site.data.parent / data.names[row]) for row in data.rows("test")]
        scans = pd.read_csv(site.data, dtype=str)
        scans["image"] = [str(site.data.parent / name) for name in scans.image]
        tested.append(predictions(run, name, scans[scans.image.isin(paths)]))
    return pd.concat(tested)


def malignant_auroc(run: Path, _: dict) -> dict[str, float]:
    scans = tested_scans(run)
    return {"auroc": roc_auc_score(scans.label == "malignant", scans.p_malignant)}


def altered(scans: pd.DataFrame, folder: Path, change) -> Path:
    """A copy of the cohort, with `change` applied to each scan's array of slices."""
    copies = scans.assign(image=[Path(path).name for path in scans.image])
    for path, name in zip(scans.image, copies.image, strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        stack = np.stack([Image.open(file).convert("L") for file in sorted(Path(path).iterdir())])
        for number, level in enumerate(change(stack)):
            Image.fromarray(level).save(folder / name / f"{number}.png", compress_level=1)
    copies.to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def middle_slice(stack: np.ndarray) -> np.ndarray:
    return stack[[len(stack) // 2] * 4]


def below_the_chest(stack: np.ndarray) -> np.ndarray:
    """The bottom fifth of the middle slice: the scanner's table, and at most some of the back."""
    return middle_slice(stack)[:, -stack.shape[1] // 5 :]


def iraq(given) -> None:
    table = table_of(given.cohorts, "ct-iraq")
    scans, warm = read_cohort(table), {"rounds": 0, "model.volume.aggregator": "mean"}
    variants = {
        "the config": {},
        "warm start alone": warm,
    }
    for change in (middle_slice, below_the_chest):
        copy = altered(scans, given.out / change.__name__, change)
        variants[f"warm start, {change.__name__}"] = warm | {"sites.iraq.data": copy}
    jobs = [
        Job(
            {"model": name, "seed": seed},
            read_yaml(CONFIGS / "ct-iraq.yaml"),
            malignant_auroc,
            {"sites.iraq.data": table, "seed": seed} | NO_BASELINE | overrides,
        )
        for name, overrides in variants.items()
        for seed in range(given.seeds)
    ]
    rows = (
        [
            name,
            over_seeds(runs, "auroc"),
            f"{runs.auroc.min():.3f}",
            round(runs.core_seconds.mean()),
        ]
        for name, runs in run_jobs(jobs, given.out, given.jobs).groupby("model", sort=False)
    )
    print_table(["model", "AUROC", "lowest seed", "CPU-seconds a run"], rows)
    lengths = [len(list(Path(path).iterdir())) for path in scans.image]
    print(f"Stack length alone: AUROC {roc_auc_score(scans.label == 'malignant', lengths):.3f}")


def f1_by_sex(run: Path, _: dict) -> dict[str, float]:
    scores = {
        sex: f1_score(scans.label, scans.prediction, labels=FINDINGS, average=None)
        for sex, scans in tested_scans(run).groupby("sex")
    }
    macro = {sex: float(each.mean()) for sex, each in scores.items()}
    rarest = float(scores["F"][FINDINGS.index("squamous")])
    return macro | {"mean": (macro["F"] + macro["M"]) / 2, "rarest": rarest}


def dro(given) -> None:
    cases = [
        Case(finding, sex, split=split)
        for sex, counts in TRAINING_SCANS.items()
        for finding, count in zip(FINDINGS, counts, strict=True)
        for split in ["train"] * count + ["test"] * TEST_SCANS_A_GROUP
    ]
    jobs = []
    for seed in range(given.seeds):
        if not (table := given.out / f"phantoms-{seed}" / "manifest.csv").exists():
            write_scans(table.parent, cases, (3, 32, 32), seed)
        config = PHANTOM_RUN | {"sites": {"site": {"data": table}}, "seed": seed}
        for name, overrides in OBJECTIVES.items():
            tags = {"objective": name, "seed": seed}
            jobs.append(Job(tags, config, f1_by_sex, NO_BASELINE | overrides))
    rows = (
        [name, *(over_seeds(runs, figure) for figure in ("rarest", "F", "M", "mean"))]
        for name, runs in run_jobs(jobs, given.out, given.jobs).groupby("objective", sort=False)
    )
    header = ["F1, women with squamous", "macro F1, women", "macro F1, men", "mean of both"]
    print_table(["objective (synthetic)", *header], rows)


def paper_step() -> None:
    """One optimiser step of the paper's config, through the site's own trainer."""
    import torch

    from fedcxr.methods.classification import Classification
    from fedcxr.methods.terms import Batch
    from fedcxr_site.augmentation import augment
    from fedcxr_site.runner import Runner
    from fedcxr_site.state import Learnt
    from fedcxr_site.trainer import Objective, train

    config, cpu = load_config(CONFIGS / "ct-covid-centres.yaml"), torch.device("cpu")
    torch.set_num_threads(1)
    runner, count = Runner(config.model, 2, cpu), config.training.batch_size
    scans = augment(torch.rand(count, 1, *config.model.input_shape), 1, np.random.default_rng(0))
    labels = torch.arange(count) % 2
    batch = Batch(np.arange(count), torch.ones(count) / count, scans, labels, None, labels < 0)
    parameters = dict(runner.network.named_parameters())
    loss = Classification(config.training, np.full(2, 0.5), cpu)
    objective = Objective([loss], torch.optim.AdamW(parameters.values()))
    train(runner, parameters, [batch], [objective], config.training, Learnt())


def write_large_scans(series: Path, folder: Path) -> None:
    """512 × 512 × 600 in each format, by repeating the slices of a real series."""
    import nibabel
    import pydicom

    from fedcxr_site.data.dicom import stored_pixels
    from fedcxr_site.data.stacks import window

    datasets = [pydicom.dcmread(file) for file in sorted(series.iterdir())]
    units = np.stack([stored_pixels(dataset) for dataset in datasets]).astype(np.int16) - 1024
    picks = np.arange(600) * len(units) // 600
    for name in ("dicom", "jpeg"):
        (folder / name).mkdir(parents=True)
    for number, pick in enumerate(picks):
        datasets[pick].ImagePositionPatient[2] = -number / 2
        datasets[pick].save_as(folder / "dicom" / f"{number}.dcm")
        Image.fromarray(window(units[pick], Volume())).save(folder / "jpeg" / f"{number}.jpg")
    for name, kind in (("int16.nii.gz", np.int16), ("float64.nii", np.float64)):
        image = nibabel.Nifti1Image(units[picks].T.astype(kind), np.diag([-0.6, -0.6, -0.5, 1]))
        image.to_filename(folder / name)


def read_scans(path: Path) -> int:
    return len(load_films(path, size=224, threads=1, volume=Volume()).names)


def measured(work) -> tuple[object, float, float]:
    """The result, CPU seconds, and the peak of resident memory in GB."""
    started = time.process_time()
    result = work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return result, time.process_time() - started, peak


def in_new_process(work) -> tuple[object, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, work).result()


def cost(given) -> None:
    series, large = given.cohorts.parent / "hospital-files" / "ct-series", given.out / "large"
    shutil.rmtree(large, ignore_errors=True)
    in_new_process(partial(write_large_scans, series, large))
    inputs = {
        "ct-iraq, JPEG": table_of(given.cohorts, "ct-iraq"),
        "ct-tehran, NIfTI": table_of(given.cohorts, "ct-tehran"),
        "512 × 512 × 45, lossless DICOM": series,
        **{f"512 × 512 × 600, {path.name}": path for path in sorted(large.iterdir())},
    }
    rows = []
    for name, path in inputs.items():
        scans, seconds, peak = in_new_process(partial(read_scans, path))
        rows.append([name, f"{scans / seconds:.2f}", f"{peak:.2f}"])
    shutil.rmtree(large)
    print_table(["input", "scans a CPU-second", "peak GB"], rows)
    _, seconds, peak = in_new_process(paper_step)
    print(f"One step on the paper's batch: {seconds:.0f} CPU-seconds, peak {peak:.2f} GB")


def main() -> None:
    parser = options(__doc__, seeds=5)
    parser.add_argument("part", choices=["iraq", "dro", "cost"])
    given = parser.parse_args()
    given.out = given.out.resolve()
    given.out.mkdir(parents=True, exist_ok=True)
    {"iraq": iraq, "dro": dro, "cost": cost}[given.part](given)


if __name__ == "__main__":
    main()
