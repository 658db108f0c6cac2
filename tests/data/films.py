"""Small films, tables and DICOM files for the data tests."""

import csv

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from fedcxr.config.data import DataSource, Split
from fedcxr_site.data.loading import load_site_data

CLASSES = ["normal", "tb"]


def film(seed, shape=(72, 64)):
    """8-bit. All films share a strong coarse shape and differ in finer texture, as chests do."""
    texture = np.random.default_rng(seed).normal(size=(32, 32)).astype(np.float32)
    texture = np.asarray(Image.fromarray(texture).resize(shape[::-1], Image.Resampling.BICUBIC))
    y, x = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij")
    grey = 0.15 * texture + np.cos(4 * np.pi * x) * np.sin(np.pi * y) + y
    return np.rint(255 * (grey - grey.min()) / np.ptp(grey)).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def dicom(pixels=None, photometric="MONOCHROME2", bits=None, **elements):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.Modality = "CR"
    if pixels is not None:
        dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(elements)
    return dataset


def save_dicom(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def cohort(folder, count, start=0):
    """Saves films and returns their rows: two films a patient, every third patient ill."""
    rows = []
    for index in range(start, start + count):
        save(folder / f"images/{index}.png", film(index))
        label = "tb" if index // 2 % 3 == 0 else "normal"
        rows.append({"image": f"images/{index}.png", "label": label, "patient_id": index // 2})
    return rows


def load(data, labels="train", classes=CLASSES, seed=0, **settings):
    source = DataSource(data=data, **settings)
    return load_site_data(
        source, classes=classes, labels=labels, size=32, split=Split(), seed=seed, threads=2
    )


def by_name(data, values):
    return dict(zip(data.names, values.tolist(), strict=True))


def everything(pixels, count):
    return pixels[np.arange(count)]
