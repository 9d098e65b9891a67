"""A TIFF's JPEG tiles. The usual decoders pass damage off as grey or noise; this one refuses it."""

import numpy as np
import simplejpeg

REDUCTIONS = (2, 4, 8)  # that the decoder can apply as it goes, which saves half of the work
START = b"\xff\xd8"
NOT_YCBCR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def jpeg_header(tables: bytes | None, is_rgb: bool) -> bytes:
    """What a TIFF leaves out of each tile."""
    return START + NOT_YCBCR * is_rgb + (tables or b"")[2:-2]


def decode_jpeg(header: bytes, data: bytes, reduction: int) -> np.ndarray:
    if not data.startswith(START):
        raise ValueError("not a JPEG tile")
    whole = header + data[2:]
    if reduction == 1:
        return simplejpeg.decode_jpeg(whole)
    height, width = (-(-side // reduction) for side in simplejpeg.decode_jpeg_header(whole)[:2])
    return simplejpeg.decode_jpeg(whole, min_height=height, min_width=width, min_factor=reduction)
