"""What every method offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..annotations.classes import TissueClass
from ..annotations.marks import Painting
from ..embedding.scheduling import Focus
from ..geometry import Box
from ..mask import Mask
from ..model import Model
from ..progress import Steps
from ..project import Project
from ..prototypes.classifier import Answers
from ..settings import Settings
from ..slide import Slide
from ..workspace import Workspace


class Method(ABC):
    @abstractmethod
    def label(
        self,
        model: Model,
        slide: Slide,
        painting: Painting,
        workspace: Workspace,
        focus: Focus | None,
        region: Box | None = None,
    ) -> Steps[Mask]:
        """Classify a slide, or enough of it to cover `region`. What is painted wins.

        The model's first profile is used.
        """

    @abstractmethod
    def fit_patches(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Model]: ...

    @abstractmethod
    def classify_patches(
        self, model: Model, paths: Sequence[Path], mpp: float | None, workspace: Workspace
    ) -> Steps[Answers]: ...

    def prepare(
        self, settings: Settings, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[None]:
        """Do ahead of time what no stroke can change."""
        yield from workspace.tissue(slide)

    def preview(self, project: Project, slide: Slide, workspace: Workspace, focus: Focus) -> Steps[None]:
        """Yield a rough answer, if the true one would keep the user waiting."""
        yield from ()
