"""A PNG, JPEG or BMP image as a slide of one level."""

import threading
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, ImageFile, JpegImagePlugin, PngImagePlugin

from ..errors import SlideError
from ..geometry import Box
from ..settings import MAX_UNTILED_PIXELS
from .source import WHITE, Level, Source, flatten

# Used directly, because `Image.open` holds images to a smaller, process-wide size limit.
DECODERS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}


def open_plain_image(path: Path, decoder: type[ImageFile.ImageFile]) -> Source:
    with decoder(path) as image:
        shape, dpi = (image.height, image.width), image.info.get("dpi")
        profile = image.info.get("icc_profile")
        if image.mode.startswith(("I", "F")):
            raise SlideError(f"{path.name} is 16-bit greyscale. Save it as 8-bit RGB.")
        if image.width * image.height > MAX_UNTILED_PIXELS:
            raise SlideError(
                f"{path.name} has over {MAX_UNTILED_PIXELS // 10**6} million pixels, the limit for a plain "
                "image. Convert it to a tiled, pyramidal TIFF."
            )
    lock, decoded = threading.Lock(), list[np.ndarray]()

    def read(box: Box) -> np.ndarray:
        with lock:
            if not decoded:
                with decoder(path) as image:
                    if image.has_transparency_data:
                        decoded.append(flatten(image.convert("RGBA"), WHITE))
                    else:
                        decoded.append(np.asarray(image.convert("RGB")))
        return decoded[0][box.slices]

    mpp = (25400 / float(dpi[1]), 25400 / float(dpi[0])) if dpi and all(dpi) else None
    return Source(str(decoder.format).lower(), (Level(shape, read),), mpp, icc_profile=profile)
