"""From a slide's ICC profile to sRGB."""

import hashlib
import io
import logging
from functools import cached_property, lru_cache

import numpy as np
from PIL import Image, ImageCms

log = logging.getLogger(__name__)

ROUNDING = 2  # of 255: a profile that moves no colour further is sRGB under another name


class Conversion:
    """Safe to share between threads."""

    def __init__(self, profile: bytes) -> None:
        self._profile, self.digest = profile, hashlib.sha256(profile).hexdigest()[:16]

    @cached_property
    def _transform(self) -> ImageCms.ImageCmsTransform | None:
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(self._profile))
            if profile.profile.xcolor_space.strip() != "RGB":
                return None
            transform = ImageCms.buildTransform(
                profile, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=ImageCms.Flags.NOCACHE
            )
        except (OSError, ImageCms.PyCMSError) as error:
            log.warning("A slide's ICC profile is damaged (%s), so its colours are used as stored.", error)
            return None
        cube = np.ascontiguousarray(np.mgrid[:256:51, :256:51, :256:51].reshape(3, 1, -1).T, np.uint8)
        moved = np.abs(np.asarray(transform.apply(Image.fromarray(cube)), int) - cube).max()
        return transform if moved > ROUNDING else None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if not (self._transform and pixels.size):
            return pixels
        return np.array(self._transform.apply(Image.fromarray(pixels)))


@lru_cache(4)
def conversion_from(profile: bytes) -> Conversion:
    """A scanner's slides and patches all carry the same profile, and preparing one is slow."""
    return Conversion(profile)
