"""What strokes, clicks and drawn regions do to the project."""

from typing import TYPE_CHECKING

import numpy as np
import shapely

from ..adapting import scanner_for_first_mark
from ..annotations.marks import ERASER, Mark
from ..project import Project
from .brush import Tool

if TYPE_CHECKING:
    from .controller import Controller

PICKING_SCREEN_PX = 7


class Marking:
    def __init__(self, controller: "Controller") -> None:
        self._controller = controller

    def add(self, mark: Mark, replacing: Mark | None = None) -> None:
        """The first mark on a slide settles which scanner's profile it teaches."""
        if not (session := self._controller.session):
            return
        slide = session.document.slide

        def change(project: Project) -> Project:
            entry = project.entry(slide)
            if (
                entry.scanner_is_guess
                and not entry.painting.regions
                and project.scanners
                and mark.class_id != ERASER
            ):
                project = project.with_scanner(
                    slide, scanner_for_first_mark(project, slide, session.live.match, mark)
                )
            return project.without_mark(slide, replacing).with_marks(slide, mark)

        self._controller.edit(change)

    def set_patch(self, class_id: int, x: float, y: float) -> None:
        if session := self._controller.session:
            self.add(Mark.patch(class_id, x, y, session.document.slide.grid), self.patch_near(x, y, 0))

    def patch_near(self, x: float, y: float, reach: float) -> Mark | None:
        if not (session := self._controller.session):
            return None
        document, point = session.document, shapely.Point(x, y)
        shown = [each for each in document.painting.visible_marks if each.clicked]
        nearest = min(shown, key=lambda each: each.geometry.distance(point), default=None)
        return (
            nearest
            if nearest and nearest.geometry.buffer(reach, join_style="mitre").intersects(point)
            else None
        )

    def click(self, tool: Tool, x: float, y: float) -> None:
        session = self._controller.session
        if not session or not session.scene.overlay or not session.document.slide.holds(x, y):
            return
        scene, slide = session.scene, session.document.slide
        if tool is Tool.INSPECT:
            self._controller.inspected.emit(x, y)
            return
        reach = max(
            (scene.patch_side - slide.grid.cell_px) / 2, PICKING_SCREEN_PX / scene.brush.screen_px_per_pixel
        )
        if patch := self.patch_near(x, y, reach):
            self._controller.edit(lambda project: project.without_mark(slide, patch))
        elif scene.brush.class_id != ERASER:
            self.set_patch(scene.brush.class_id, x, y)

    def add_region(self, points: list[tuple[float, float]]) -> None:
        if not (session := self._controller.session) or len(points) < 3:
            return
        slide = session.document.slide
        outline = shapely.make_valid(shapely.Polygon(np.round(points, 1)), method="structure")
        if (region := outline & shapely.box(0, 0, *slide.shape[::-1])).area:
            self._controller.edit(
                lambda project: project.with_slide_changed(
                    slide, measured=(*project.entry(slide).measured, region)
                )
            )
