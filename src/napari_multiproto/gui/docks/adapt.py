"""The adaptation dock: restore a model's accuracy on another scanner, by clicking patches."""

from dataclasses import replace
from functools import partial
from typing import Any

import napari
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox

from ...progress import Steps
from ...project import Project
from ...settings import MODEL_SUFFIX
from ..brush import Tool
from ..controller import Session
from ..panels.panel import (
    HINT_STYLE,
    ask_to_open,
    button,
    class_choice,
    fill_classes,
    plain_label,
    row_of,
)
from .comparison import ComparisonWindow
from .side import SideDock
from .suggestions import Suggestions


class AdaptDock(SideDock):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__(napari_viewer)
        controller = self.controller
        self.source, self.state = plain_label(), plain_label(HINT_STYLE)
        self.state.setFixedHeight(3 * self.fontMetrics().lineSpacing() + 6)  # so that the gallery stays put
        self.use_model = button(
            "Use a model…",
            lambda: ask_to_open(
                controller, self, "Build on a model", f"Models (*{MODEL_SUFFIX})", controller.files.use_model
            ),
            "Classify with a model that was made elsewhere, and adapt it here",
        )
        self.remove_model = button(
            "Remove it", lambda: controller.edit(lambda project: project.with_model(None))
        )
        self.clicking = button(
            "Click patches",
            partial(controller.use, Tool.PATCH),
            "Click to add a support, and again to remove it (P)",
        )
        self.clicking.setCheckable(True)
        self.class_choice: QComboBox = class_choice(
            lambda class_id: controller.select_class(class_id, Tool.PATCH)
        )
        self.suggestions, self._suggested_for = Suggestions(controller), object()
        self.suggestions.exhausted.connect(self.suggest)
        self.more = button(
            "Suggest others", self.suggest, "Patches unlike those that you have clicked so far"
        )
        self.new_only = QCheckBox("New supports only, as in the paper", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.new_only.setToolTip(
            "Carry nothing over: a class without a patch from this scanner is never given"
        )
        self.new_only.clicked.connect(self._set_new_only)
        self.comparison = ComparisonWindow(self, lambda: self.compare.isEnabled())
        self.compare = button("Before and after", self.comparison.show)
        self.reset = button("Undo all", self._reset, "Remove this scanner's patches (can be undone)")
        self.suggesting = controller.side_runner()
        self.column.addLayout(row_of(self.use_model, self.remove_model))
        self.column.addWidget(self.state)
        self.column.addLayout(row_of(self.clicking, self.class_choice))
        self.column.addLayout(row_of(self.compare, self.more, self.reset))
        self.column.addWidget(self.suggestions)
        self.column.addWidget(self.new_only)
        self.column.addWidget(self.source)
        self.column.addStretch(1)

    def refresh(self) -> None:
        super().refresh()
        session = self.controller.session
        ready = self.is_ready
        self.use_model.setEnabled(bool(session))
        self.remove_model.setEnabled(bool(session and session.document.project.base))
        for each in (self.clicking, self.class_choice, self.more, self.compare, self.reset, self.new_only):
            each.setEnabled(ready)
        self.clicking.setChecked(self.controller.tool is Tool.PATCH)
        self.source.setText(_source(session.document.project) if session and ready else "")
        wanted = (
            (session, session.document.project.base, session.document.project.settings.vector_space)
            if session and ready
            else None
        )
        if wanted != self._suggested_for and self.is_in_sight:
            self._suggested_for = wanted
            self.suggestions.offer([])
            self.suggest()
            if ready:
                self.controller.use(Tool.PATCH)
        if session and ready:
            self._show_patches(session)
        else:
            self.state.setText(
                "Use a model, or brush two classes on any of the project's slides."
                if session
                else "Open a slide first."
            )

    def set_in_sight(self, is_in_sight: bool) -> None:
        super().set_in_sight(is_in_sight)
        if self.is_ready and (is_in_sight or self.controller.tool is Tool.PATCH):
            self.controller.use(Tool.PATCH if is_in_sight else Tool.BRUSH)

    def suggest(self) -> None:
        def job(profiles: Any, session: Session) -> Steps[Any]:
            from ...review.patches import suggestions

            return (yield from suggestions(profiles, session.document.slide))

        self.start(
            self.suggesting, job, self.suggestions.offer
        ) if self._suggested_for else self.suggesting.cancel()

    def _show_patches(self, session: Session) -> None:
        project = session.document.project
        scanner = project.entry(session.document.slide).scanner
        regions = [region for each in project.slides_of(scanner) for region in each.painting.regions]
        counts = {
            each.id: sum(region.clicked and region.class_id == each.id for region in regions)
            for each in project.classes
        }
        fill_classes(self.class_choice, project.classes, session.scene.brush.class_id, counts)
        total = sum(counts.values())
        self.state.setText(
            f"{total} {'patch' if total == 1 else 'patches'} for “{scanner}”. About five a class will do."
            if total
            else session.live.verdict or "Click patches on the slide, or confirm or correct those below."
        )
        self.compare.setEnabled(bool(total) and _has_before(project, scanner))
        self.reset.setEnabled(bool(total))
        self.new_only.setChecked(scanner in project.new_supports_only)
        self.new_only.setEnabled(self.new_only.isChecked() or len({each.class_id for each in regions}) > 1)
        self.suggestions.refresh()

    def _set_new_only(self, checked: bool) -> None:
        if session := self.controller.session:
            project = session.document.project
            scanners, own = project.new_supports_only, {project.entry(session.document.slide).scanner}
            self.controller.edit(
                partial(replace, new_supports_only=scanners | own if checked else scanners - own)
            )

    def _reset(self) -> None:
        if session := self.controller.session:
            self.controller.edit(
                lambda project: project.without_patches(project.entry(session.document.slide).scanner)
            )


def _has_before(project: Project, scanner: str) -> bool:
    regions = ((each.scanner, region) for each in project.slides for region in each.painting.regions)
    earlier = {region.class_id for name, region in regions if name != scanner or not region.clicked}
    return bool(project.base) or len(earlier) > 1


def _source(project: Project) -> str:
    profiles = ", ".join(f"“{each}”" for each in project.scanners)
    return f"Profiles: {profiles}."
