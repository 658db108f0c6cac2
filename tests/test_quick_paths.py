"""Each quicker way gives what the plain way does."""

import numpy as np
import pytest
import torch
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
