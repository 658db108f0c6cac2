"""A DICOM radiograph as a viewer would show it (PS3.3 C.11), and what its header says."""

import re
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels.processing import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
)
from pydicom.pixels.utils import pixel_array

from fedcxr_site.data.decoding import Grey, Header, Original, Skipped, refuse_oversized
from fedcxr_site.data.dicom_codecs import plugin_for
from fedcxr_site.data.problems import Reason, Unusable

# Digitised and converted films come as OT or SC, or with no modality.
_RADIOGRAPHS = {"CR", "DX", "DR", "RG", "OT", "SC", ""}
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def open_dicom(path: Path) -> Dataset:
    """Pixels are read only when they are asked for."""
    return pydicom.dcmread(path, force=True, defer_size="64 KB")


def header_of(dataset: Dataset) -> Header:
    return {
        "patient_id": text(dataset, "PatientID"),
        "accession": text(dataset, "AccessionNumber"),
        "study_uid": text(dataset, "StudyInstanceUID"),
        "sex": text(dataset, "PatientSex"),
        "age": text(dataset, "PatientAge") or _age_from_dates(dataset),
        "body_part": text(dataset, "BodyPartExamined"),
    }


def read_dicom(path: Path) -> Original:
    dataset = open_dicom(path)
    header = header_of(dataset)
    _skip_unless_frontal_radiograph(dataset, header)
    if "PixelData" not in dataset:
        raise Unusable(Reason.UNREADABLE, "it has no pixel data; export it again")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise Unusable(Reason.MULTI_FRAME, "export one film a file")
    refuse_oversized(dataset.Columns, dataset.Rows)
    return _displayed(dataset, header)


def text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword)
    if isinstance(value, MultiValue):
        value = value[0] if value else None
    return "" if value is None else str(value).strip()


def _age_from_dates(dataset: Dataset) -> str:
    try:
        born = date.fromisoformat(text(dataset, "PatientBirthDate"))
        seen = date.fromisoformat(text(dataset, "StudyDate"))
    except ValueError:
        return ""
    months = 12 * (seen.year - born.year) + seen.month - born.month - (seen.day < born.day)
    return f"{months // 12}Y" if months >= 24 else f"{months}M"


def _skip_unless_frontal_radiograph(dataset: Dataset, header: Header) -> None:
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    # A file that names no kind, or an image's, and has no pixels is damaged rather than a report.
    if kind and "Image" not in kind.name and "PixelData" not in dataset:
        raise Skipped(Reason.NOT_RADIOGRAPH, kind.name, header)
    modality = text(dataset, "Modality").upper()
    if modality not in _RADIOGRAPHS:
        raise Skipped(Reason.NOT_RADIOGRAPH, f"modality {modality!r}", header)
    if re.search(r"\b(REPORT|DOSE)\b", text(dataset, "SeriesDescription").upper()):
        raise Skipped(Reason.NOT_RADIOGRAPH, "a picture of a report", header)
    if _is_lateral(dataset):
        raise Skipped(Reason.LATERAL, "", header)


def _is_lateral(dataset: Dataset) -> bool:
    """The first field that names one view decides; "PA and lateral" names none."""
    codes = [text(code, "CodeMeaning") for code in dataset.get("ViewCodeSequence") or []]
    for field in (text(dataset, "ViewPosition"), *codes, text(dataset, "SeriesDescription")):
        words = set(re.findall("[A-Z]+", field.upper()))
        lateral = bool(words & {"LL", "RL", "LAT", "LATERAL"})
        frontal = bool(words & {"PA", "AP", "FRONTAL", "POSTERO", "ANTERO"})
        if lateral != frontal:
            return lateral
    return text(dataset, "PatientOrientation") in ("A", "P")  # Rows run front to back.


def stored_pixels(dataset: Dataset, frame: int | None = None) -> NDArray[Any]:
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    plugin = plugin_for(dataset.file_meta.TransferSyntaxUID)
    return pixel_array(dataset, index=frame, decoding_plugin=plugin)


def _displayed(dataset: Dataset, header: Header) -> Original:
    stored = stored_pixels(dataset)
    if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.shape[:2] != (dataset.Rows, dataset.Columns):
        raise Unusable(Reason.MULTI_FRAME, "export one film a file")
    if stored.ndim == 3:
        return Original(stored[..., :3] @ _LUMA, header=header)
    low, high = int(stored.min()), int(stored.max())
    if high - low >= 2**16:
        return Original(_grey_of(stored, dataset), header=header)
    # A film has millions of pixels and a few thousand values: transform the values.
    values = np.arange(low, high + 1)
    greys = _grey_of(values, dataset)
    if greys.tobytes() == values.astype(np.float32).tobytes():
        return Original(stored, header=header)
    if stored.itemsize > 2:
        return Original(greys[stored.astype(np.int64) - low], header=header)
    table = np.zeros(2**16, np.float32)
    table[values] = greys
    return Original(stored, table, header)


def _grey_of(values: NDArray[Any], dataset: Dataset) -> Grey:
    values = apply_modality_lut(values, dataset)
    if dataset.get("VOILUTSequence"):
        values = apply_voi(np.rint(values).astype(np.int64), dataset)
    elif text(dataset, "WindowCenter") and float(text(dataset, "WindowWidth") or 0) > 1:
        values = apply_windowing(values, dataset)
    grey = values.astype(np.float32)
    # These two say the same thing, so a film that has both is inverted once.
    is_negative = text(dataset, "PhotometricInterpretation") == "MONOCHROME1"
    if is_negative or text(dataset, "PresentationLUTShape") == "INVERSE":
        grey = grey.max() - grey
    return grey
