"""How fedcxr grows: bytes per round, sites, rounds, Ray nodes, images, and input past its limits.

Each figure comes from a fresh process with one thread. All but `bytes` use generated images.
"""

import argparse
import csv
import json
import logging
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness import TUBERCULOSIS, print_table, spread, table_of
from PIL import Image
from ray_nodes import simulate_losing_a_node

import fedcxr
from fedcxr.bundle import Bundle
from fedcxr.config.data import DataSource, Split
from fedcxr.config.loading import load_config
from fedcxr.config.model import Volume
from fedcxr.errors import FedcxrError
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site
from fedcxr.files import cache_folder
from fedcxr.records import UnreadableRecord
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.data.loading import load_films, load_site_data

ONE_PROCESS = {"workers": 0, "threads": 1}
MB = 1e6


def apart(measure: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB


def own_memory() -> float:
    """Resident, less mapped files, which the system takes back when it needs to."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / MB


def watch_rounds(values: dict[str, Any], out: Path) -> tuple[list[dict[str, float]], Any]:
    """Running totals before each round, and the run's summary."""
    from fedcxr.experiments.simulation import run_simulation
    from fedcxr_server.roster import Roster
    from fedcxr_server.run_folder import open_run

    config = load_config(values)
    roster, marks = Roster(config.sites), []

    def observe(phase: str, _: Any) -> None:
        if phase == "training":
            sites = roster.sites.values()
            down, up = np.mean([(site.bytes_sent, site.bytes_received) for site in sites], 0)
            marks.append({"down": down, "up": up, "own": own_memory(), "cpu": time.process_time()})

    with open_run(out, config, resume=False) as folder:
        return marks, run_simulation(folder, observe, None, roster)


def bytes_per_round(arguments: argparse.Namespace, out: Path) -> None:
    sites = {name: {"data": str(table_of(arguments.cohorts, name))} for name in TUBERCULOSIS}
    rows, aurocs = [], {}
    for compression in (False, True):
        downs, ups, aurocs[compression] = [], [], []
        for seed in range(arguments.seeds):
            config = {
                "task": {"classes": ["normal", "tuberculosis"]},
                "sites": sites,
                "seed": seed,
                "rounds": arguments.rounds,
                "aggregation": {"compression": compression},
                "selection": {"method": "last"},  # The warm start is never rounded.
                "evaluation": {"local_baseline": False},
                "simulation": ONE_PROCESS,
            }
            marks, summary = watch_rounds(config, out / f"{compression}-{seed}")
            # The last round, since the first request has next to nothing to send.
            downs.append((marks[-1]["down"] - marks[-2]["down"]) / MB)
            ups.append((marks[-1]["up"] - marks[-2]["up"]) / MB)
            aurocs[compression].append(summary["mean_test_auroc"])
        rows.append([compression, spread(downs), spread(ups), spread(aurocs[compression])])
    print_table(["compression", "MB to a site", "MB from a site", "mean test AUROC"], rows)
    print("AUROC with less without, by seed:", np.subtract(aurocs[True], aurocs[False]).round(4))


def small_federation(out: Path, sites: int, rounds: int, encoder: str) -> dict[str, Any]:
    """As little training as a round can hold, so that what is left is the federation's own cost."""
    tables = [write_site(out / f"films{n}", Hospital(40, 0.5), 32) for n in range(sites)]
    return {
        "task": {"classes": list(CLASSES)},
        "sites": {f"site{n}": {"data": str(table)} for n, table in enumerate(tables)},
        "model": {"encoder": encoder, "weights": "none", "image_size": 32},
        "rounds": rounds,
        "training": {"local_steps": 1, "batch_size": 4, "batch_norm": "frozen"},
        "selection": {"method": "last"},
        "evaluation": {"local_baseline": False},
        "nuisance_directions": False,
        "simulation": ONE_PROCESS,
    }


def measure_federation(config: dict[str, Any], out: Path) -> list[str]:
    marks, _ = watch_rounds(config, out)
    rounds = config["rounds"]
    at = [marks[number]["own"] for number in (max(1, rounds // 10), (rounds + 1) // 2, rounds)]
    each = (marks[-1]["cpu"] - marks[0]["cpu"]) / rounds / len(config["sites"])
    return [*(f"{memory:.0f}" for memory in (*at, peak_memory())), f"{each:.3f}"]


def many_sites(arguments: argparse.Namespace, out: Path) -> None:
    rows = []
    for sites in arguments.sites:
        config = small_federation(out, sites, arguments.rounds, arguments.encoder)
        rows.append([sites, *apart(measure_federation, config, out / f"run{sites}")])
    memory = ["MB after a tenth of the rounds", "half", "all", "peak resident MB"]
    print_table(["sites", *memory, "CPU s a site and round"], rows)


def lost_node(arguments: argparse.Namespace, out: Path) -> None:
    logging.basicConfig(format="%(message)s")
    config = small_federation(out, arguments.sites, 20, "compact")
    simulate_losing_a_node(config, out / "cluster", after_round=2)
    alone = fedcxr.simulate(config, out=out / "alone")
    same = Bundle.load(out / "cluster").digest() == Bundle.load(alone.path).digest()
    print("The model is", "the same as" if same else "NOT that of", "a run in one process.")


def write_films(folder: Path, count: int) -> None:
    """As ChestX-ray14 is laid out: twelve folders, and a table of bare names."""
    random = np.random.default_rng(0)
    for part in range(12):
        (folder / f"images_{part}").mkdir(parents=True)
    with (folder / "table.csv").open("w") as table:
        rows = csv.writer(table)
        rows.writerow(["image", "label", "patient_id", "sex", "age"])
        for n in range(count):
            film = Image.fromarray(random.integers(0, 256, (40, 40), np.uint8))
            film.save(folder / f"images_{n * 12 // count}" / f"{n:08}.png", compress_level=0)
            rows.writerow([f"{n:08}.png", CLASSES[n % 2], n // 4, "MF"[n // 4 % 2], 20 + n % 60])


def timed(work: Callable[[], Any]) -> tuple[Any, str]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, f"{time.perf_counter() - wall:.2f} ({time.process_time() - cpu:.2f})"


def start_site(folder: Path, size: int) -> SiteData:
    source = DataSource(data=folder / "table.csv", images=folder)
    return load_site_data(
        source, classes=CLASSES, labels="train", size=size, split=Split(), seed=0, threads=1
    )


def measure_first_start(folder: Path, size: int) -> list[str]:
    return [timed(partial(start_site, folder, size))[1], f"{peak_memory():.0f}"]


def measure_second_start(folder: Path, size: int) -> list[str]:
    data, seconds = timed(partial(start_site, folder, size))
    rows = np.random.default_rng(0).permutation(len(data.labels))

    def epoch() -> None:
        for batch in np.array_split(rows, len(rows) // 16):
            data.images[batch]

    # Left to itself, the system would keep a small cache in memory and drop much of a large one.
    for path in cache_folder().glob("images/*/pixels"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return [seconds, timed(epoch)[1], timed(epoch)[1], f"{own_memory():.0f}"]


def measure_check(folder: Path, size: int) -> str:
    return timed(lambda: str(fedcxr.check(folder / "table.csv", images=folder, size=size)))[1]


def many_images(arguments: argparse.Namespace, out: Path) -> None:
    rows = []
    for count in arguments.images:
        os.environ["FEDCXR_CACHE"] = str(out / f"cache{count}")
        site = out / str(count), arguments.size
        write_films(site[0], count)
        first, second = apart(measure_first_start, *site), apart(measure_second_start, *site)
        rows.append([count, *first, *second, apart(measure_check, *site)])
    starts = ["first start", "peak MB", "second start"]
    epochs = ["an epoch's loading, from disk", "from memory", "MB without mapped files"]
    print("Wall seconds, and CPU seconds in brackets.")
    print_table(["images", *starts, *epochs, "`check`"], rows)


def refusal(attempt: Callable[[], Any]) -> str:
    try:
        (said,) = (problem.detail for problem in attempt().left_out)
    except (FedcxrError, UnreadableRecord) as error:
        said = str(error).rpartition("/")[2]
    return said


def measure_refusal(attempt: Callable[[], Any]) -> list[str]:
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    said, seconds = timed(partial(refusal, attempt))
    return [seconds, said]


def write_nifti(path: Path, slices: int) -> Path:
    """Of 512 px slices. The voxels are a hole in the file, and take no room on the disk."""
    import nibabel

    header = nibabel.Nifti1Header()
    header.set_data_dtype(np.int16)
    header.set_data_shape((512, 512, slices))
    header.set_sform(np.diag([-0.6, -0.6, 0.5, 1]))
    with path.open("wb") as file:
        header.write_to(file)
        file.truncate(file.tell() + 2 * 512 * 512 * slices)
    return path


def write_series(folder: Path, slices: int) -> Path:
    """Links to one 512 px slice."""
    from pydicom import Dataset, uid

    level = Dataset()
    level.SOPClassUID, level.Modality, level.SeriesInstanceUID = uid.CTImageStorage, "CT", "1.2"
    level.ImagePositionPatient, level.ImageOrientationPatient = [0, 0, 0], [1, 0, 0, 0, 1, 0]
    level.set_pixel_data(np.zeros((512, 512), np.int16), "MONOCHROME2", 16)
    folder.mkdir()
    level.save_as(folder / "0.dcm", enforce_file_format=True)
    for number in range(1, slices):
        (folder / f"{number}.dcm").hardlink_to(folder / "0.dcm")
    return folder


def limits(_: argparse.Namespace, out: Path) -> None:
    import safetensors.numpy

    from fedcxr.coding import decode
    from fedcxr.wire import MAX_NUMBERS

    Image.new("1", (10_000, 10_000)).save(out / "vast.png")
    (out / "long.csv").write_text("image,label\n" + "a.png,clear\n" * 10_000_000)
    layout = json.dumps({"0": {"exponent": 0, "shape": [10 * MAX_NUMBERS]}}).encode()
    message = safetensors.numpy.save({"layout": np.frombuffer(layout, np.uint8)})
    read = partial(load_films, size=224, threads=1)
    scan = partial(read, volume=Volume())
    attempts = {
        "100 million pixels": partial(read, out / "vast.png"),
        "NIfTI of 30,000 slices": partial(scan, write_nifti(out / "long.nii", 30_000)),
        "DICOM series of 5,000 slices": partial(scan, write_series(out / "long", 5_000)),
        "DICOM series of 50,000 slices": partial(scan, write_series(out / "longer", 50_000)),
        "10 million rows": partial(read, out / "long.csv"),
        "a message that claims 10 billion numbers": partial(decode, message, MAX_NUMBERS),
    }
    rows = [[name, *apart(measure_refusal, attempt)] for name, attempt in attempts.items()]
    print_table(["input, under a 1 GiB cap", "wall (CPU) s", "refusal"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name: str, measure: Callable[..., None]) -> Callable[..., Any]:
        own = commands.add_parser(name)
        own.set_defaults(measure=measure)
        return own.add_argument

    option = command("bytes", bytes_per_round)
    option("cohorts", type=Path, help="a folder with COHORT/manifest.csv in it")
    option("--seeds", type=int, default=3)
    option("--rounds", type=int, default=2)
    option = command("sites", many_sites)
    option("--sites", type=int, nargs="+", default=[10, 100])
    option("--rounds", type=int, default=2)
    option("--encoder", default="mobilenetv3_small_100")
    command("cluster", lost_node)("--sites", type=int, default=4)
    option = command("images", many_images)
    option("--images", type=int, nargs="+", default=[11_212, 112_120])
    option("--size", type=int, default=224)
    command("limits", limits)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as out:
        os.environ.update(
            FEDCXR_CACHE=f"{out}/cache", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"
        )
        arguments.measure(arguments, Path(out))


if __name__ == "__main__":
    main()
