"""Small scans in every format, written without the code under test."""

import nibabel
import numpy as np
from pydicom import Dataset, uid

from fedcxr.config.data import DataSource
from fedcxr.config.model import Volume
from fedcxr_site.data.loading import load_films
from tests.data.films import dicom, save_dicom

SHAPE = (8, 32, 32)
# Of an array whose axes run to the patient's feet, back and left, in DICOM's frame, in mm.
STEPS = np.array([[0, 0, -5.0], [0, 2, 0], [2, 0, 0]])


def units(seed=0, shape=SHAPE):
    """Hounsfield units with no symmetry, so that any flip or swap of axes shows."""
    return np.random.default_rng(seed).integers(-1024, 300, shape).astype(np.int16)


def windowed(scan):
    return np.rint((scan.clip(-1350, 150) + 1350) / 1500 * 255)


def turned(scan, order=(0, 1, 2), flips=(1, 1, 1)):
    """The same scan stored along other axes, and the step in space along each of them."""
    stored = scan.transpose(order)[:: flips[0], :: flips[1], :: flips[2]]
    return np.ascontiguousarray(stored), STEPS[list(order)] * np.array(flips)[:, None]


def slices(scan, steps=STEPS, series="1.2.3", **elements):
    cosines = (steps[[2, 1]] / np.linalg.norm(steps[[2, 1]], axis=1, keepdims=True)).ravel()
    return [
        dicom(
            (level + 1024).astype(np.uint16),
            **{
                "SOPClassUID": uid.CTImageStorage,
                "Modality": "CT",
                "PatientID": "p1",
                "StudyInstanceUID": "1.2",
                "SeriesInstanceUID": series,
                "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
                "ImagePositionPatient": (index * steps[0]).round(4).tolist(),
                "ImageOrientationPatient": cosines.round(6).tolist(),
                "RescaleIntercept": -1024,
                "RescaleSlope": 1,
            }
            | elements,
        )
        for index, level in enumerate(scan)
    ]


def save_series(folder, datasets):
    """Neither the names nor the instance numbers follow the positions."""
    for name, index in enumerate(np.random.default_rng(0).permutation(len(datasets))):
        datasets[index].InstanceNumber = name
        save_dicom(folder / f"IM{name}", datasets[index])
    return folder


def enhanced(scan):
    """One multi-frame file, with its frames out of order and each on its own scale."""

    def item(**elements):
        dataset = Dataset()
        dataset.update(elements)
        return [dataset]

    order = np.random.default_rng(0).permutation(len(scan)).tolist()
    groups = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=(index * STEPS[0]).tolist()),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1024 - index),
        )[0]
        for index in order
    ]
    return dicom(
        np.stack([scan[index] + 1024 + index for index in order]).astype(np.uint16),
        SOPClassUID=uid.EnhancedCTImageStorage,
        Modality="CT",
        PerFrameFunctionalGroupsSequence=groups,
        SharedFunctionalGroupsSequence=item(
            PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
        ),
    )


def nifti(scan, steps=STEPS):
    affine = np.eye(4)
    affine[:3, :3] = steps.T * np.array([[-1], [-1], [1]])  # NIfTI's x and y run the other way.
    return nibabel.Nifti1Image(scan, affine)


def read_all(path, volume=None, size=SHAPE[1], **settings):
    volume = volume or Volume(depth=SHAPE[0])
    return load_films(path, size=size, threads=1, source=DataSource(**settings), volume=volume)


def read(path, *arguments, **settings):
    found = read_all(path, *arguments, **settings)
    assert len(found.names) == 1, found.left_out
    return found.images[np.array([0])][0]


def problem(path, **settings):
    found = read_all(path, **settings)
    assert not found.names
    (only,) = found.left_out
    return only
