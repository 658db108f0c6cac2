"""One file to one square array. Training, checking and prediction all read through here."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fedcxr_site.data.duplicates import THUMBNAIL_SIZE, signature
from fedcxr_site.data.problems import Reason, Unusable

MAX_PIXELS = 80_000_000
PICTURE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP")
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_SMOOTH = Image.Resampling.BILINEAR  # Pillow widens the filter by the scale, which antialiases.
_LARGE_PIXELS = 500_000
# Chunks that can hold an orientation, or add a channel.
_PNG_EXTRAS = (b"eXIf", b"tRNS", b"Raw profile type", b"XML:com.adobe.xmp")

Grey = NDArray[np.float32]
Header = Mapping[str, str]


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    digest: bytes  # of the full-size image, so the same at every `size`
    signature: bytes  # for finding near-duplicates
    header: Header


Decoder = Callable[[Path, int], Decoded]
"""(file, size) to an array of a fixed shape. Raises `Unusable`."""


class Skipped(Unusable):
    """A sound file that is not what the task reads. Its header still ties it to a table's row."""

    def __init__(self, reason: Reason, detail: str, header: Header) -> None:
        super().__init__(reason, detail)
        self.header = header


def decode_film(path: Path, size: int) -> Decoded:
    """Bone bright, stretched to (size, size), and scaled so that its own range is 0 to 255."""
    grey, header = _read_grey(path)
    picture = Image.fromarray(grey)
    resized = np.asarray(picture.resize((size, size), _SMOOTH))
    low, high = resized.min(), resized.max()
    if grey.min() == grey.max() or low == high:
        raise Unusable(Reason.BLANK, "every pixel has the same value")
    pixels = np.rint((resized - low) * (255 / (high - low))).astype(np.uint8)
    # Signatures need only be close, so a large film is first shrunk by whole blocks.
    thumbnail = picture.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), _SMOOTH, reducing_gap=2)
    return Decoded(pixels, _digest(grey), signature(np.asarray(thumbnail)), header)


def decode_mask(path: Path, size: int) -> Decoded:
    """The share of each pixel that lies inside the mask, from 0 to 255."""
    grey, _ = _read_grey(path)
    # Small values number regions; large ones are a picture, whose edges may be blurred.
    threshold = grey.max() / 2 if grey.max() > 15 else 0
    inside = (grey > threshold).astype(np.float32)
    return Decoded(np.rint(resize(inside, size) * 255).astype(np.uint8), _digest(inside), b"", {})


def refuse_oversized(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unusable(Reason.TOO_LARGE, f"{width} x {height} is over {MAX_PIXELS:,} pixels")


@contextmanager
def as_unusable() -> Iterator[None]:
    """Whatever a damaged file makes a decoder raise becomes `Unusable`."""
    try:
        yield
    except (Unusable, ImportError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unusable(Reason.NOT_IMAGE) from None
    except Image.DecompressionBombError:
        raise Unusable(Reason.TOO_LARGE, f"over {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Decoders raise every kind of error on a damaged file.
        raise Unusable(Reason.UNREADABLE, " ".join(str(error).split())[:200]) from None


def _read_grey(path: Path) -> tuple[Grey, Header]:
    with as_unusable():
        if is_dicom(path):
            from fedcxr_site.data.dicom import read_dicom

            grey, header = read_dicom(path)
        else:
            grey, header = read_picture(path), {}
    if not np.isfinite(grey).all():
        raise Unusable(Reason.UNREADABLE, "some pixels are not numbers")
    return grey, header


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    # Old archives leave out the preamble and open with an element of group 2 or 8.
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def read_picture(path: Path) -> Grey:
    with Image.open(path, formats=PICTURE_FORMATS) as image:
        refuse_oversized(*image.size)
        # A camera's JPEG (MPO) carries its preview as a second frame.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise Unusable(Reason.MULTI_FRAME, "export one film a file")
        if (plain := _read_plain_png(path, image)) is not None:
            return plain
        white_is_zero = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
        ImageOps.exif_transpose(image, in_place=True)
        if not image.mode.startswith(("I", "F")):
            return np.asarray(image.convert("L"), dtype=np.float32)
        grey = np.asarray(image, dtype=np.float32)
        # Pillow inverts such a TIFF itself only up to 8 bits.
        return grey.max() - grey if white_is_zero else grey


def _read_plain_png(path: Path, image: Image.Image) -> Grey | None:
    """The same pixels as Pillow's, a third sooner, if `image` is a large grey PNG and no more."""
    is_grey_png = image.format == "PNG" and image.mode in ("L", "I;16")
    if not is_grey_png or image.width * image.height < _LARGE_PIXELS:
        return None
    import imagecodecs

    content = path.read_bytes()
    if any(mark in content for mark in _PNG_EXTRAS):
        return None
    try:
        return imagecodecs.png_decode(content).astype(np.float32)
    except imagecodecs.PngError:
        return None  # Pillow forgives some faults, and names the others.


def resize(grey: Grey, size: int) -> Grey:
    return np.asarray(Image.fromarray(grey).resize((size, size), _SMOOTH))


def _digest(grey: Grey) -> bytes:
    digest = hashlib.sha256(repr(grey.shape).encode())
    digest.update(np.ascontiguousarray(grey).data)
    return digest.digest()[:16]
