"""The ways to classify a slide, behind one interface."""

from typing import TYPE_CHECKING

from ..settings import POLARNET, TILES

if TYPE_CHECKING:
    from .method import Method


def method_named(name: str) -> "Method":
    """Imported late, so that mistakes in the input are reported before torch has loaded."""
    if name == TILES:
        from .tiles import Tiles

        return Tiles()
    if name == POLARNET:
        from .polarnet import PolarNet

        return PolarNet()
    from .paper import Paper

    return Paper()
