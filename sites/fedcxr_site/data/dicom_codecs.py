"""A pydicom decoder plug-in for the whole JPEG family, over imagecodecs (BSD).

Of pydicom's own plug-ins only a GPL one reads 12-bit JPEG, and GDCM can end the process on a
damaged file. The public names here are the ones that pydicom asks of a plug-in.
"""

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_LABEL = "fedcxr"
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
DECODER_DEPENDENCIES = dict.fromkeys(
    [
        uid.JPEGBaseline8Bit,
        uid.JPEGExtended12Bit,
        uid.JPEGLossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEGLSNearLossless,
        uid.JPEG2000Lossless,
        uid.JPEG2000,
        uid.HTJ2KLossless,
        uid.HTJ2KLosslessRPCL,
        uid.HTJ2K,
    ],
    ("imagecodecs",),
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def plugin_for(syntax: str) -> str:
    """The plug-in to ask pydicom for; empty leaves the choice to it."""
    return _LABEL if is_available(syntax) else ""


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEGTransferSyntaxes:
        # libjpeg would fill the rest of a cut-off film with grey.
        if source.rfind(_END_OF_IMAGE) < source.rfind(_START_OF_SCAN):
            raise ValueError("the compressed image is cut short")
        # Without a JFIF or Adobe marker, only the DICOM header knows that the samples are RGB.
        marked = b"JFIF" in source[:64] or b"Adobe" in source[:64]
        space = "RGB" if runner.photometric_interpretation == "RGB" and not marked else None
        frame = imagecodecs.jpeg8_decode(source, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        frame = imagecodecs.jpegls_decode(source)
    else:
        frame = imagecodecs.jpeg2k_decode(source)
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    if frame.ndim == 3:
        runner.set_option("planar_configuration", 0)
        runner.set_option("photometric_interpretation", "RGB")
    return np.ascontiguousarray(frame).tobytes()


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(_LABEL, (__name__, "decode_frame"))
