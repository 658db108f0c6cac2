"""The part of scale.py that reads data: a very large site, and input past the limits."""

import argparse
import csv
import json
import os
import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from footprint import apart, own_memory, peak_memory
from harness import print_table
from PIL import Image

import fedcxr
from fedcxr.config.data import DataSource, Split
from fedcxr.config.model import Volume
from fedcxr.errors import FedcxrError
from fedcxr.experiments.phantoms import CLASSES
from fedcxr.files import cache_folder
from fedcxr.records import UnreadableRecord
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.data.loading import load_films, load_site_data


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
