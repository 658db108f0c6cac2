import hashlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from fedcxr_site.data import decoding, duplicates
from fedcxr_site.data.decoding import decode_film, decode_mask
from fedcxr_site.data.problems import Reason, Unusable
from tests.data.films import dicom, film, save, save_dicom

EIGHT = film(0)
TWELVE = np.rint(EIGHT * (4095 / 255)).astype(np.uint16)
SIXTEEN = EIGHT.astype(np.uint16) * 257
COLOUR = np.dstack([EIGHT] * 3)


def compressed(syntax, stream, pixels=TWELVE, bits=12, photometric="MONOCHROME2"):
    dataset = dicom(pixels, photometric, bits)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([bytes(stream)])
    dataset["PixelData"].VR = "OB"
    return dataset


def run_length():
    dataset = dicom(TWELVE, bits=12)
    dataset.compress(uid.RLELossless)
    return dataset


def palette(path):
    image = Image.fromarray(255 - EIGHT).convert("P")
    image.putpalette([255 - index for index in range(256) for _ in "RGB"])
    image.save(path, "PNG")


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn it clockwise to view.
    save(path, np.rot90(EIGHT), format="PNG", exif=exif)


def without_preamble(path):
    dataset = dicom(TWELVE, bits=12)
    del dataset.file_meta
    dataset.save_as(path, implicit_vr=True)


PICTURES = {
    "12-in-16-bit png": lambda path: save(path, TWELVE, format="PNG"),
    "16-bit png": lambda path: save(path, SIXTEEN, format="PNG"),
    "16-bit tiff": lambda path: save(path, SIXTEEN, format="TIFF", compression="tiff_lzw"),
    "white-is-zero tiff": lambda path: save(path, ~SIXTEEN, format="TIFF", tiffinfo={262: 0}),
    "float tiff": lambda path: save(path, EIGHT.astype(np.float32) / 255, format="TIFF"),
    "jpeg": lambda path: save(path, EIGHT, format="JPEG", quality=100),
    "rgb": lambda path: save(path, COLOUR, format="PNG"),
    "alpha": lambda path: save(path, np.dstack([COLOUR, EIGHT | 255]), format="PNG"),
    "palette": palette,
    "exif": rotated,
    "dicom without preamble": without_preamble,
}
jpeg = imagecodecs.jpeg8_encode
DICOMS = {
    "monochrome2": lambda: dicom(TWELVE, bits=12),
    "full 16 bits": lambda: dicom(SIXTEEN),
    "monochrome1": lambda: dicom(4095 - TWELVE, "MONOCHROME1", 12),
    "inverted once": lambda: dicom(~EIGHT, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "signed": lambda: dicom(TWELVE.astype(np.int16) - 2000),
    "negative slope": lambda: dicom(~EIGHT, RescaleSlope=-2, RescaleIntercept=600),
    "rgb": lambda: dicom(COLOUR, "RGB"),
    "rle": run_length,
    "baseline": lambda: compressed(uid.JPEGBaseline8Bit, jpeg(EIGHT, 100), EIGHT, 8),
    "colour baseline": lambda: compressed(
        uid.JPEGBaseline8Bit, jpeg(COLOUR, 100), COLOUR, 8, "YBR_FULL"
    ),
    "extended": lambda: compressed(uid.JPEGExtended12Bit, jpeg(TWELVE, 100, bitspersample=12)),
    "lossless": lambda: compressed(
        uid.JPEGLosslessSV1, jpeg(TWELVE, lossless=True, bitspersample=12)
    ),
    "jpeg-ls": lambda: compressed(uid.JPEGLSLossless, imagecodecs.jpegls_encode(TWELVE)),
    "jpeg 2000": lambda: compressed(
        uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(TWELVE, codecformat="J2K", bitspersample=12)
    ),
}


def assert_shows(path, expected):
    reference = decode_film(save(path.with_name("reference.png"), expected), 32).pixels
    assert np.abs(decode_film(path, 32).pixels.astype(int) - reference).max() <= 1


def reason(path):
    with pytest.raises(Unusable) as caught:
        decode_film(path, 32)
    return caught.value.reason


@pytest.mark.parametrize("name", PICTURES)
def test_every_picture_format_gives_the_same_pixels(tmp_path, name):
    PICTURES[name](tmp_path / "film")
    assert_shows(tmp_path / "film", EIGHT)


@pytest.mark.parametrize("name", DICOMS)
def test_every_dicom_encoding_gives_the_same_pixels(tmp_path, name):
    assert_shows(save_dicom(tmp_path / "film", DICOMS[name]()), EIGHT)


def test_rescale_then_window_then_invert(tmp_path):
    window = {"WindowCenter": [200, 0], "WindowWidth": [201, 10]}
    dataset = dicom(EIGHT, "MONOCHROME1", RescaleSlope=2, RescaleIntercept=-50, **window)
    shown = np.clip((2.0 * EIGHT - 50 - 199.5) / 200 + 0.5, 0, 1)  # PS3.3 C.11.2.1.2
    assert_shows(save_dicom(tmp_path / "film", dataset), (65535 * (1 - shown)).astype(np.uint16))


def test_a_voi_table_is_applied(tmp_path):
    curve = np.arange(256, dtype=np.uint16) ** 2
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", curve.tolist())
    assert_shows(save_dicom(tmp_path / "film", dicom(EIGHT, VOILUTSequence=[table])), curve[EIGHT])


def test_a_film_is_stretched_antialiased_and_fills_the_range(tmp_path):
    grid_lines = np.tile(np.array([0, 0, 100], dtype=np.uint8), (100, 107))[:, :320]
    grid_lines[50:] += 150
    pixels = decode_film(save(tmp_path / "film.png", grid_lines), 32).pixels
    assert (pixels.min(), pixels.max()) == (0, 255)
    assert pixels[:14].max() < 15 and pixels[18:].min() > 240


@pytest.mark.parametrize("shape", [(72, 64), (1301, 1033), (2050, 515), (40, 9000)])
@pytest.mark.parametrize("slope", [1, -0.37])
def test_a_film_read_in_strips_is_the_film_read_whole(tmp_path, shape, slope):
    stored = np.random.default_rng(0).integers(-2000, 2000, shape, np.int16)
    path = save_dicom(tmp_path / "film", dicom(stored, RescaleSlope=slope, RescaleIntercept=0))
    grey = np.float32(stored * slope + 0)
    whole = Image.fromarray(grey)
    small = np.asarray(whole.resize((48, 48), Image.Resampling.BILINEAR))
    thumbnail = whole.resize((128, 128), Image.Resampling.BILINEAR, reducing_gap=2)

    decoded = decode_film(path, 48)
    assert np.array_equal(decoded.pixels, np.rint((small - small.min()) * (255 / np.ptp(small))))
    assert np.array_equal(decoded.pixels, decode_film(path, 48, identify=False).pixels)
    assert decoded.digest == hashlib.sha256(repr(shape).encode() + grey.tobytes()).digest()[:16]
    assert decoded.signature == duplicates.signature(np.asarray(thumbnail))


@pytest.mark.parametrize("decode", [decode_film, decode_mask])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_pixel_that_is_no_number_is_found(tmp_path, decode, value):
    grey = np.float32(film(0, (700, 600)))
    grey[-1, -1] = value
    with pytest.raises(Unusable, match="not numbers"):
        decode(save(tmp_path / "film.tif", grey), 32)


@pytest.mark.parametrize("inside", [1, 255])
def test_a_mask_keeps_its_area(tmp_path, inside):
    mask = np.zeros((90, 90), dtype=np.uint8)
    mask[20:50, 31:76] = inside
    pixels = decode_mask(save(tmp_path / "mask.png", mask), 32).pixels
    assert pixels.mean() / 255 == pytest.approx(30 * 45 / 90**2, abs=0.002)


@pytest.mark.parametrize("name", ["baseline", "lossless", "jpeg-ls", "jpeg 2000"])
def test_a_cut_off_stream_is_unreadable(tmp_path, name):
    dataset = DICOMS[name]()
    dataset.PixelData = encapsulate([dataset.PixelData[20 : len(dataset.PixelData) // 2]])
    assert reason(save_dicom(tmp_path / "film", dataset)) is Reason.UNREADABLE


def test_blank_many_framed_and_huge_files_are_refused(tmp_path, monkeypatch):
    assert reason(save(tmp_path / "blank.png", EIGHT | 255)) is Reason.BLANK
    assert reason(save(tmp_path / "blank.tif", np.full((777, 931), 0.1, "f4"))) is Reason.BLANK
    pages = save(tmp_path / "a.tif", EIGHT, save_all=True, append_images=[Image.fromarray(EIGHT)])
    assert reason(pages) is Reason.MULTI_FRAME
    assert reason(save_dicom(tmp_path / "cine", dicom(np.stack([EIGHT] * 2)))) is Reason.MULTI_FRAME
    assert reason(save(tmp_path / "tall.png", np.eye(70_000, 2, dtype="u1"))) is Reason.TOO_LARGE
    monkeypatch.setattr(decoding, "MAX_PIXELS", EIGHT.size - 1)
    assert reason(save(tmp_path / "huge.png", EIGHT)) is Reason.TOO_LARGE
    assert reason(save_dicom(tmp_path / "huge", dicom(EIGHT))) is Reason.TOO_LARGE
