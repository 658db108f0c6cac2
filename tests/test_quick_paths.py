"""Each quicker way gives what the plain way does."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin
from torch.nn import functional

from fedcxr_site.augmentation import _sampling_grid
from fedcxr_site.data import decoding, duplicates
from fedcxr_site.data.problems import Unusable
from tests.data.films import dicom, film, save, save_dicom

LARGE = film(0, (900, 700))


@pytest.mark.parametrize("shape", [(1, 1), (7, 12), (64, 64)])
def test_the_sampling_grid_is_torchs(shape):
    affine = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
    expected = functional.affine_grid(affine, [5, 1, *shape], align_corners=False)
    torch.testing.assert_close(_sampling_grid(affine, *shape), expected)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"exif": exif}


def with_chunk(kind, content):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(kind, content)
    return {"pnginfo": chunks}


@pytest.mark.parametrize("pixels", [LARGE, LARGE.astype(np.uint16) * 201], ids=["8", "16"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        turned(),
        {"transparency": 7},
        with_chunk(b"gAMA", struct.pack(">I", 100_000)),
        with_chunk(b"sBIT", b"\x06"),
    ],
    ids=["plain", "turned", "transparent", "gamma", "significant bits"],
)
def test_a_large_png_has_pillows_pixels(tmp_path, pixels, options):
    path = save(tmp_path / "film.png", pixels, compress_level=1, **options)
    with Image.open(path) as image:
        assert np.array_equal(decoding.read_picture(path), ImageOps.exif_transpose(image))


def test_a_large_png_of_four_bits_has_pillows_pixels(tmp_path):
    def chunk(kind, content):
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    rows = b"".join(b"\0" + row.tobytes() for row in LARGE)
    header = struct.pack(">IIBBBBB", 1400, 900, 4, 0, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (path := tmp_path / "film.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with Image.open(path) as image:
        assert np.array_equal(decoding.read_picture(path), image)


def test_a_large_png_that_is_cut_short_is_refused(tmp_path):
    path = save(tmp_path / "film.png", LARGE, compress_level=1)
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(Unusable, match="truncated"):
        decoding.decode_film(path, 64)


def test_a_large_film_decodes_alike_from_dicom_and_matches_its_earlier_signature(tmp_path):
    signed = LARGE.astype(np.int16) - 100
    path = save_dicom(tmp_path / "film.dcm", dicom(signed, RescaleSlope=1, RescaleIntercept=100))
    decoded = decoding.decode_film(path, 64)
    assert decoded.digest == decoding.decode_film(save(tmp_path / "film.png", LARGE), 64).digest
    thumbnail = decoding.resize(LARGE.astype(np.float32), duplicates.THUMBNAIL_SIZE)
    ours, earlier = map(int.from_bytes, (decoded.signature, duplicates.signature(thumbnail)))
    assert (ours ^ earlier).bit_count() < duplicates.MAX_DIFFERING_BITS / 10
