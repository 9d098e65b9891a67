"""The ways to classify a slide, behind one interface.

They are imported late, so that mistakes in the input are reported before torch has loaded.
"""

from typing import TYPE_CHECKING

from ..errors import MultiprotoError
from ..project import Project
from ..settings import FEW_SHOT, POLARNET, TILES
from ..workspace import Workspace

if TYPE_CHECKING:
    from .few_shot import FewShot
    from .method import Method
    from .profiles import Profiles


def method_named(name: str) -> "Method":
    if name in FEW_SHOT:
        return few_shot_named(name)
    from .paper import Paper

    return Paper()


def few_shot_named(name: str) -> "FewShot":
    if name == TILES:
        from .tiles import Tiles

        return Tiles()
    if name == POLARNET:
        from .polarnet import PolarNet

        return PolarNet()
    raise MultiprotoError(f"The method {name} keeps no supports. This needs {' or '.join(FEW_SHOT)}.")


def profiles_of(project: Project, workspace: Workspace) -> "Profiles":
    from .profiles import Profiles

    return Profiles(few_shot_named(project.settings.method), project, workspace)
