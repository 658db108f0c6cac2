"""One file to one square array. Training, checking and prediction all read through here."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fedcxr_site.data.duplicates import THUMBNAIL_SIZE, signature
from fedcxr_site.data.problems import Reason, Unusable

MAX_PIXELS, MAX_SIDE = 80_000_000, 65_535
PICTURE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP")
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_SMOOTH = Image.Resampling.BILINEAR  # Pillow widens the filter by the scale, which antialiases.
_STRIP_PIXELS = 250_000  # What is made of so many stays in the processor's cache.

Grey = NDArray[np.float32]
Header = Mapping[str, str]


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    digest: bytes  # of the full-size image, so the same at every `size`
    signature: bytes  # for finding near-duplicates
    header: Header


@dataclass(frozen=True)
class Original:
    """A full-size image as its file stores it."""

    stored: NDArray[Any]
    table: Grey | None = None  # each stored value's grey; negative values count from the end
    header: Header = field(default_factory=dict)

    def grey(self, rows: slice = slice(None)) -> Grey:
        if self.table is None:
            return np.ascontiguousarray(self.stored[rows], np.float32)
        return self.table.take(self.stored[rows], mode="wrap")


Decoder = Callable[[Path, int], Decoded]
"""(file, size) to an array of a fixed shape. Raises `Unusable`."""


class Skipped(Unusable):
    """A sound file that is not what the task reads. Its header still ties it to a table's row."""

    def __init__(self, reason: Reason, detail: str, header: Header) -> None:
        super().__init__(reason, detail)
        self.header = header


def decode_film(path: Path, size: int, identify: bool = True) -> Decoded:
    """Bone bright, stretched to (size, size), and scaled so that its own range is 0 to 255.

    Unless asked to `identify` the film, it leaves the digest and signature empty, in half the time.
    """
    film = _read_original(path)
    height, width = film.stored.shape
    # Signatures need only be close, so a large film is first shrunk by whole blocks.
    across, down = (max(length // (2 * THUMBNAIL_SIZE), 1) for length in (width, height))
    step = down * max(_STRIP_PIXELS // (width * down), 1)
    digest, narrowed, shrunk = start_digest(film.stored.shape), [], []
    # Rows and columns are resized apart, so strips give the pixels of the whole.
    for top in range(0, height, step):
        grey = film.grey(slice(top, top + step))
        strip = _picture(grey)
        narrowed.append(strip.resize((size, strip.height), _SMOOTH))
        if identify:
            digest.update(grey.data)
            shrunk.append(strip.reduce((across, down)))
    pixels = _in_full_range(np.asarray(_joined(narrowed).resize((size, size), _SMOOTH)))
    if not identify:
        return Decoded(pixels, b"", b"", film.header)
    box = 0, 0, width / across, height / down
    thumbnail = _joined(shrunk).resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), _SMOOTH, box)
    return Decoded(pixels, digest.digest()[:16], signature(np.asarray(thumbnail)), film.header)


def _picture(grey: Grey) -> Image.Image:
    picture = Image.new("F", grey.shape[::-1], None)  # `fromarray` would first paint it black.
    picture.frombytes(np.ascontiguousarray(grey, np.float32).data)
    return picture


def _joined(strips: Sequence[Image.Image]) -> Image.Image:
    if len(strips) == 1:
        return strips[0]
    whole = Image.new("F", (strips[0].width, sum(strip.height for strip in strips)), None)
    for index, strip in enumerate(strips):
        whole.paste(strip, (0, index * strips[0].height))
    return whole


def _in_full_range(grey: Grey) -> NDArray[np.uint8]:
    low, high = _range(grey)
    if low == high:
        raise Unusable(Reason.BLANK, "every pixel has the same value")
    return np.asarray(np.rint((grey - low) * (255 / (high - low))), dtype=np.uint8)


def _range(grey: Grey) -> tuple[np.float32, np.float32]:
    low, high = grey.min(), grey.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        raise Unusable(Reason.UNREADABLE, "some pixels are not numbers")
    return low, high


def decode_mask(path: Path, size: int) -> Decoded:
    """The share of each pixel that lies inside the mask, from 0 to 255."""
    grey = _read_original(path).grey()
    _, high = _range(grey)
    # Small values number regions; large ones are a picture, whose edges may be blurred.
    inside = (grey > (high / 2 if high > 15 else 0)).astype(np.float32)
    digest = start_digest(inside.shape)
    digest.update(inside.data)
    pixels = np.rint(resize(inside, size) * 255).astype(np.uint8)
    return Decoded(pixels, digest.digest()[:16], b"", {})


def refuse_oversized(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unusable(Reason.TOO_LARGE, f"{width} x {height} is over {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise Unusable(Reason.TOO_LARGE, f"{width} x {height} has a side over {MAX_SIDE:,} pixels")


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


def _read_original(path: Path) -> Original:
    with as_unusable():
        if not is_dicom(path):
            return Original(read_picture(path))
        from fedcxr_site.data.dicom import read_dicom

        return read_dicom(path)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    # Old archives leave out the preamble and open with an element of group 2 or 8.
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def read_picture(path: Path) -> NDArray[Any]:
    """Grey, in the type of number that the file has."""
    with Image.open(path, formats=PICTURE_FORMATS) as image:
        refuse_oversized(*image.size)
        # A camera's JPEG (MPO) carries its preview as a second frame.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise Unusable(Reason.MULTI_FRAME, "export one film a file")
        white_is_zero = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
        ImageOps.exif_transpose(image, in_place=True)
        is_grey = image.mode == "L" or image.mode.startswith(("I", "F"))
        grey = np.asarray(image if is_grey else image.convert("L"))
        # Pillow inverts such a TIFF itself only up to 8 bits.
        if white_is_zero and grey.itemsize > 1:
            grey = grey.astype(np.float32)
            return np.asarray(grey.max() - grey)
        return grey


def resize(grey: Grey, size: int) -> Grey:
    return np.asarray(_picture(grey).resize((size, size), _SMOOTH))


def start_digest(shape: tuple[int, ...]) -> "hashlib._Hash":
    """Splits and fingerprints rest on digests, so what goes into them must never change."""
    return hashlib.sha256(repr(shape).encode())
