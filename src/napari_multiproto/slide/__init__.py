"""Reading slides and finding their tissue."""

from .opening import SLIDE_SUFFIXES, open_slide
from .slide import Slide

__all__ = ["SLIDE_SUFFIXES", "Slide", "open_slide"]
