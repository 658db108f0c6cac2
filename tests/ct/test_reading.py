import shutil
from itertools import permutations, product

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

import fedcxr
from fedcxr.cli import main
from fedcxr.config.data import DataSource, Split
from fedcxr.config.model import Volume
from fedcxr.errors import DataError
from fedcxr_site.data import nifti as nifti_reader
from fedcxr_site.data.loading import load_site_data
from fedcxr_site.data.problems import Reason
from tests.ct.scans import (
    STEPS,
    enhanced,
    nifti,
    problem,
    read,
    read_all,
    save_series,
    slices,
    turned,
    units,
    windowed,
)
from tests.data.films import dicom, save, save_dicom, write_table

SCAN = units()
# Stored values whose rescale was lost, with a scanner's padding round them.
UNSCALED = np.pad(SCAN + 1024, ((0, 0), (2, 2), (2, 2)), constant_values=-2000)
ORIENTATIONS = list(product(permutations(range(3)), product((1, -1), repeat=3)))


def assert_is_the_scan(pixels, scan=SCAN):
    np.testing.assert_allclose(pixels, windowed(scan), atol=1)


def test_nifti_gives_one_tensor_in_all_48_orientations(tmp_path):
    for order, flips in ORIENTATIONS:
        nifti(*turned(SCAN, order, flips)).to_filename(tmp_path / "scan.nii")
        assert_is_the_scan(read(tmp_path / "scan.nii"))


@pytest.mark.parametrize("number", range(0, 48, 5))
def test_dicom_is_ordered_and_turned_by_its_geometry(tmp_path, number):
    assert_is_the_scan(read(save_series(tmp_path, slices(*turned(SCAN, *ORIENTATIONS[number])))))


def test_a_tilted_gantry_keeps_its_slices(tmp_path):
    steps = STEPS + np.array([[0, 0, 0], [0, 0, 0.6], [0, 0, 0]])
    assert_is_the_scan(read(save_series(tmp_path, slices(SCAN, steps))))


def test_compressed_slices(tmp_path):
    series = slices(SCAN)
    for dataset in series:
        dataset.compress(uid.RLELossless)
    assert_is_the_scan(read(save_series(tmp_path, series)))


def test_multi_frame_is_read_by_each_frames_position_or_refused(tmp_path):
    dataset = enhanced(SCAN)
    assert_is_the_scan(read(save_dicom(tmp_path / "scan.dcm", dataset)))
    del dataset.PerFrameFunctionalGroupsSequence
    assert problem(save_dicom(tmp_path / "scan.dcm", dataset)).reason is Reason.MULTI_FRAME


def test_the_scan_is_told_from_all_else_in_its_folder(tmp_path):
    other = units(1)
    others = [
        *slices(other[:2], series="1.4", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        *slices(*turned(other, (1, 0, 2)), series="1.5"),  # coronal
        *slices(other, series="1.6", ImageType=["DERIVED", "SECONDARY", "MIP"]),
        *slices(other, STEPS * [[0], [1], [1]], series="1.7"),  # bolus tracking
        *slices(other[:3], series="1.8"),
        *slices(other[:1], series="1.10", ImageType="DERIVED", ImagePositionPatient=None),  # curved
        *slices(other, series="1.9", BodyPartExamined="ABDOMEN"),
        dicom(SOPClassUID=uid.XRayRadiationDoseSRStorage, Modality="SR"),
        dicom(np.eye(9, dtype="u1"), SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="CT"),
    ]
    save_series(tmp_path, [*slices(SCAN), *others, slices(SCAN)[3]])
    (tmp_path / "README.txt").write_text("exported on Monday")
    assert_is_the_scan(read(tmp_path))


def test_by_products_in_folders_of_their_own_are_no_scans(tmp_path):
    other = units(1)
    for name, series in {
        "1": slices(other[:1], SeriesDescription="PreMonitoring"),
        "2": slices(other, STEPS * [[0], [1], [1]], SeriesDescription="Smart Prep Series"),
        "3": slices(SCAN, SeriesDescription="Lung"),
        "4": slices(*turned(other, (1, 0, 2)), ImageType="DERIVED", SeriesDescription="Lung cor"),
        "5": slices(other, SeriesDescription="Lung MIP 10/5", SeriesNumber=5),
        "6": slices(other[:1], ImageType=["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]),
    }.items():
        save_series(tmp_path / name, series)
    for settings in ({}, {"series": "lung"}):
        found = read_all(tmp_path, **settings)
        assert found.names == ["3"] and not any(left.reason.is_fault for left in found.left_out)
    assert_is_the_scan(read(tmp_path, series=5), other)


def test_a_named_folder_gives_its_whole_scan_and_not_what_lies_beside_it(tmp_path):
    last = [save_dicom(tmp_path / f"a/EE{n}", part) for n, part in enumerate(slices(SCAN))][-1]
    last.rename(last.with_name("EEFF"))
    save_series(tmp_path / "b/series", slices(SCAN))
    nifti(units(1)).to_filename(tmp_path / "b/cropped.nii")
    for folder, index in product("bc", range(3)):
        save(tmp_path / f"{folder}/preview{index}.png", np.eye(32, dtype=np.uint8))
    nifti(SCAN).to_filename(tmp_path / "c/scan.nii")
    for folder in "abc":
        assert_is_the_scan(read(write_table(tmp_path / "t.csv", [{"image": folder}])))


def test_a_slice_whose_link_is_broken_is_missed(tmp_path):
    (save_series(tmp_path, slices(SCAN)) / "IM8").symlink_to("elsewhere")
    assert problem(tmp_path).reason is Reason.MISSING


def test_two_reconstructions_need_a_choice(tmp_path):
    lung = slices(SCAN, SeriesNumber=2, SeriesDescription="Thorax LUNG 1.0")
    soft = slices(units(1), series="1.4", SeriesNumber=3, SeriesDescription="Thorax soft")
    save_series(tmp_path, lung + soft)
    fault = problem(tmp_path)
    assert fault.reason is Reason.SEVERAL_SERIES and "series 3 'Thorax soft'" in fault.detail
    assert_is_the_scan(read(tmp_path, series=["bone", "lung", "soft"]))
    assert_is_the_scan(read(tmp_path, series=3), units(1))
    assert problem(tmp_path, series="bone").reason is Reason.OTHER_SERIES


def test_uids_that_differ_in_every_file_are_ignored(tmp_path):
    series = slices(SCAN)
    for dataset in series:
        dataset.SeriesInstanceUID, dataset.StudyInstanceUID = uid.generate_uid(), uid.generate_uid()
    assert_is_the_scan(read(save_series(tmp_path, series)))


@pytest.mark.parametrize(
    ("series", "reason", "words"),
    [
        (slices(SCAN)[:3] + slices(SCAN)[4:], Reason.GEOMETRY, "10 mm apart"),
        (slices(SCAN) + slices(units(1)), Reason.GEOMETRY, "at one position"),
        (slices(SCAN, ImagePositionPatient=None), Reason.GEOMETRY, "no position"),
        (slices(SCAN, ImageOrientationPatient=[1, 0, 0] * 2), Reason.GEOMETRY, "orientation"),
        (slices(SCAN, np.array([[0, 4, -4], [0, 1, 1], [2, 0, 0]])), Reason.GEOMETRY, "30°"),
        (slices(SCAN) + slices(SCAN, PatientID="p2"), Reason.SEVERAL_SERIES, "several patients"),
        (slices(SCAN, RescaleIntercept=None), Reason.NOT_HOUNSFIELD, "air"),
        (
            slices(UNSCALED - 1024, RescaleIntercept=0, PixelRepresentation=1),
            Reason.NOT_HOUNSFIELD,
            "air",
        ),
        (slices(SCAN, ImageType="DERIVED", ImagePositionPatient=None), Reason.GEOMETRY, "position"),
        (
            slices(SCAN, PixelSpacing=[2, 2])[:4] + slices(SCAN, PixelSpacing=[1, 1])[4:],
            Reason.GEOMETRY,
            "size of their pixels",
        ),
        (slices(SCAN, BodyPartExamined="HEAD"), Reason.NOT_CHEST, "HEAD"),
        (slices(SCAN, Modality="MR"), Reason.NOT_CT, "MR"),
    ],
)
def test_a_doubtful_series_is_refused_by_name(tmp_path, series, reason, words):
    save_series(tmp_path / "scan-7", series)
    fault = problem(tmp_path)
    assert (fault.name, fault.reason) == ("scan-7", reason) and words in fault.detail


@pytest.mark.parametrize("kept", [0, 200, 1500])
def test_a_damaged_end_slice_is_not_passed_over(tmp_path, kept):
    for index, dataset in enumerate(slices(SCAN)):
        last = save_dicom(tmp_path / f"IM{index}", dataset)
    last.write_bytes(last.read_bytes()[:kept])
    fault = problem(tmp_path)
    assert fault.reason is Reason.UNREADABLE and last.name in fault.detail


def test_nifti_as_other_tools_save_it(tmp_path, monkeypatch):
    monkeypatch.setattr(nifti_reader, "_PART_BYTES", 3000)
    scaled = nifti(SCAN.astype(np.float32))
    scaled.set_data_dtype(np.uint16)
    swapped = nibabel.Nifti1Image(SCAN, scaled.affine, nibabel.Nifti1Header(endianness=">"))
    images = [scaled, swapped, nifti(SCAN.astype(float)), nifti(SCAN[..., None])]
    for image in [*images, nifti(windowed(SCAN).astype(np.uint8))]:
        image.to_filename(tmp_path / "scan é.nii.gz")
        assert_is_the_scan(read(tmp_path))


def test_a_doubtful_nifti_is_refused(tmp_path):
    sheared = STEPS + np.array([[0, 3, 0], [0, 0, 0], [0, 0, 0]])
    for image, reason in [
        (nibabel.Nifti1Image(SCAN, None), Reason.GEOMETRY),
        (nibabel.Nifti1Image(SCAN, np.eye(4)), Reason.GEOMETRY),
        (nifti(SCAN, sheared), Reason.GEOMETRY),
        (nifti(UNSCALED), Reason.NOT_HOUNSFIELD),
        (nifti(SCAN - 1024), Reason.NOT_HOUNSFIELD),
        (nifti(np.where(SCAN < -1000, np.nan, SCAN)), Reason.NOT_HOUNSFIELD),
        (nifti(np.stack([SCAN, SCAN], -1)), Reason.SEVERAL_SERIES),
        (nifti((SCAN > 0).astype(np.uint8)), Reason.NOT_HOUNSFIELD),
        (nifti(windowed(SCAN) / 255), Reason.NOT_HOUNSFIELD),
        (nifti(SCAN[0]), Reason.FEW_SLICES),
    ]:
        image.to_filename(tmp_path / "scan.nii")
        assert problem(tmp_path).reason is reason


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
@pytest.mark.parametrize("kept", [100, 9000])
def test_a_nifti_that_is_cut_short_is_refused(tmp_path, name, kept):
    nifti(SCAN).to_filename(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    assert problem(path).reason is Reason.UNREADABLE


def test_thin_and_thick_slices_agree_and_the_window_is_a_setting(tmp_path):
    nifti(SCAN.repeat(3, axis=0)).to_filename(tmp_path / "scan.nii")
    assert_is_the_scan(read(tmp_path))
    halves = read(tmp_path, Volume(depth=2, window_level=0, window_width=2550))
    np.testing.assert_allclose(halves, SCAN.reshape(2, 4, 32, 32).mean(1) / 10 + 127.5, atol=1)


def test_pictures_are_in_natural_order_and_never_blended(tmp_path):
    scan = windowed(units(shape=(12, 32, 32))).astype(np.uint8)
    for index, level in enumerate(scan):
        save(tmp_path / f"ct_scan_5 ({index}).png", level)
    (tmp_path / "._0.png").write_bytes(b"a Mac's notes")
    (tmp_path / "Thumbs.db").write_bytes(b"")
    assert np.array_equal(read(tmp_path, Volume(depth=24)), scan.repeat(2, axis=0))
    assert np.array_equal(read(tmp_path, Volume(depth=4)), scan[1::3])


def test_deep_pictures_share_one_scale(tmp_path):
    scan = (np.arange(1, 9)[:, None, None] * np.eye(32) * 500).astype(np.uint16)
    for index, level in enumerate(scan):
        save(tmp_path / f"{index}.png", level)
    np.testing.assert_allclose(read(tmp_path), scan / 4000 * 255, atol=0.5)


@pytest.mark.parametrize(
    ("extra", "shape"), [("preview.png", 32), ("1.jpg", 32), ("1 (2).png", 32), ("9.png", 40)]
)
def test_a_stray_picture_is_named(tmp_path, extra, shape):
    for index in range(4):
        save(tmp_path / f"{index}.png", np.eye(32, dtype=np.uint8))
    save(tmp_path / extra, np.eye(shape, dtype=np.uint8))
    fault = problem(tmp_path)
    assert fault.reason is Reason.GEOMETRY and extra in fault.detail


@pytest.fixture
def export(tmp_path):
    """A scan in each format, in a folder for each class."""
    root = tmp_path / "export"
    study = root / "ill/study"
    save_series(study / "series2", slices(SCAN, AccessionNumber="A1", PatientSex="F"))
    save_series(study / "series1", slices(SCAN[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    for index, level in enumerate(windowed(units(1)).astype(np.uint8)):
        save(root / f"well/stack/{index}.jpg", level)
    nifti(units(2)).to_filename(root / "well/third.nii.gz")
    return root


def load(data, volume=Volume(depth=8), **settings):  # noqa: B008
    options = {"classes": ["well", "ill"], "labels": "train", "split": Split(), "seed": 0}
    source = DataSource(data=data, **settings)
    return load_site_data(source, size=32, threads=2, volume=volume, **options)


def test_folders_tables_and_worklists_find_the_same_scans(export, tmp_path):
    by_folder = load(export)
    assert sorted(by_folder.names) == ["ill/study/series2", "well/stack", "well/third.nii.gz"]
    assert by_folder.left_out == {"not a CT scan": 1}
    rows = [("ill\\study\\", "ill"), ("stack", "well"), ("third", "well")]
    table = write_table(tmp_path / "t.csv", [{"image": a, "label": b} for a, b in rows])
    assert load(table, images=export).fingerprint == by_folder.fingerprint
    worklist = write_table(tmp_path / "w.csv", [{"accession": "A1", "label": "ill"}])
    joined = load(worklist, images=export)
    assert joined.columns["sex"].tolist() == ["F"]
    assert_is_the_scan(joined.images[np.array([0])][0])


def test_the_cache_follows_slices_and_settings(export):
    first = load(export).fingerprint
    assert load(export, Volume(depth=8, window_level=40)).fingerprint != first
    assert load(export, Volume(depth=4)).images[np.array([0])].shape == (1, 4, 32, 32)
    Image.new("L", (32, 32), 9).save(export / "well/stack/3.jpg")
    second = load(export).fingerprint
    (export / "well/stack/3.jpg").unlink()
    assert len({first, second, load(export).fingerprint}) == 3


def test_one_scan_in_two_formats_is_a_duplicate(export):
    nifti(*turned(SCAN, (2, 1, 0), (-1, 1, -1))).to_filename(export / "ill/copy.nii")
    assert [fault.reason for fault in fedcxr.check(export, modality="ct").faults] == ["duplicate"]


def test_check_knows_ct_and_a_run_for_x_rays_says_so(export, capsys):
    (export / "ill/study/series2/IM2").unlink()
    assert main(["check", str(export / "ill")]) == 1
    assert "study/series2: ambiguous geometry" in capsys.readouterr().out
    table = write_table(export / "t.csv", [{"image": "well/stack", "label": "well"}])
    assert main(["check", str(table)]) == 0
    assert "all scans" in capsys.readouterr().out
    with pytest.raises(DataError, match=r"task\.modality: ct"):
        load(table, None)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_hospitals_series_in_three_forms(real_data, tmp_path):
    import SimpleITK as sitk

    series = real_data / "hospital-files/ct-series"
    files = sorted(series.iterdir())
    (shuffled := tmp_path / "shuffled").mkdir()
    for file, name in zip(files, np.random.default_rng(0).permutation(len(files)), strict=True):
        shutil.copy(file, shuffled / f"{name}.dcm")
    # ITK's own DICOM reader and nibabel's reorientation share nothing with our path.
    files.sort(key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2])
    sitk.WriteImage(sitk.ReadImage(list(map(str, files))), str(tmp_path / "plain.nii"))
    image = nibabel.load(tmp_path / "plain.nii").as_reoriented([[2, -1], [0, -1], [1, 1]])
    image.to_filename(tmp_path / "turned.nii")

    tensor = read(series, Volume(), 224)
    assert tensor.shape == (64, 224, 224)
    assert np.array_equal(read(shuffled, Volume(), 224), tensor)
    assert np.array_equal(read(tmp_path / "turned.nii", Volume(), 224), tensor)
    coarse = read(real_data / "cohorts/ct-tehran/scans/P002.nii.gz", Volume(), 224)
    assert np.corrcoef(tensor.ravel(), coarse.ravel())[0, 1] > 0.99
    assert len(read_all(real_data / "cohorts/ct-tehran").names) == 6
