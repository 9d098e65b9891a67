"""The review dock: where the model is in doubt, why it answered as it did, and how right it is."""

import napari
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QLabel, QSlider, QTabWidget

from ..panels.panel import button, plain_label, row_of, show_text
from .review_tabs import AccuracyTab, AreasTab, SupportsTab, WhyTab
from .side import SideDock

FOLLOW_MS = 400
SLIDER_STEPS = 20


class ReviewDock(SideDock):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__(napari_viewer)
        controller = self.controller
        self.obstacle, self.unsure_area = plain_label(), plain_label()
        self.confidence = QCheckBox("Confidence (C)", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.confidence.setToolTip("Red where two classes are about as near, clear where one is far ahead")
        self.confidence.clicked.connect(controller.toggle_confidence)
        self.next_spot = button(
            "Next doubtful spot",
            controller.navigation.go_to_doubt,
            "The least confident one not yet visited (N)",
        )
        self.unsure = QSlider(Qt.Orientation.Horizontal, maximum=SLIDER_STEPS, pageStep=2)
        self.unsure.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.unsure.setToolTip("How readily tissue that is unlike every class turns grey. At the left, never")
        self.unsure.valueChanged.connect(self._set_unsure)
        self.why, self.supports = WhyTab(self), SupportsTab(self)
        self.accuracy, self.areas = AccuracyTab(self), AreasTab(self, self.unsure_area)
        self.tabs = QTabWidget(focusPolicy=Qt.FocusPolicy.NoFocus)
        for title, tab in (
            ("Areas", self.areas),
            ("Why", self.why),
            ("Supports", self.supports),
            ("Accuracy", self.accuracy),
        ):
            self.tabs.addTab(tab.scrolling(), title)
        self.tabs.currentChanged.connect(self._follow)
        self.column.addWidget(self.obstacle)
        self.column.addLayout(row_of(self.confidence, self.next_spot))
        self.column.addLayout(row_of(QLabel("Unsure: never"), self.unsure, QLabel("readily")))
        self.column.addWidget(self.unsure_area)
        self.column.addWidget(self.tabs, 1)
        controller.inspected.connect(self._inspect)
        # On a timer, so that a stroke's overlay never waits for a review.
        self._clock = QTimer(self, interval=FOLLOW_MS)
        self._clock.timeout.connect(self._follow)
        self._clock.start()

    def refresh(self) -> None:
        super().refresh()
        show_text(
            self.obstacle,
            "" if self.is_ready else "There is nothing to review until two classes have supports.",
        )
        for each in (self.confidence, self.next_spot, self.unsure, self.unsure_area, self.tabs):
            each.setEnabled(self.is_ready)
        if session := self.controller.session:
            self.confidence.setChecked(session.scene.shows_confidence)
            self.unsure.blockSignals(True)
            self.unsure.setValue(round(SLIDER_STEPS * session.document.project.settings.unsure))
            self.unsure.blockSignals(False)
        for tab in (self.why, self.areas):
            tab.tool_button.setChecked(self.controller.tool is tab.tool)

    def _follow(self) -> None:
        if (session := self.controller.session) and self.is_ready and self.is_in_sight:
            for tab in (self.areas, self.why, self.supports, self.accuracy):
                if tab.isVisible() or tab is self.areas:
                    tab.follow(session)

    def _set_unsure(self, step: int) -> None:
        self.controller.edit(lambda project: project.with_settings(unsure=step / SLIDER_STEPS))

    def _inspect(self, x: float, y: float) -> None:
        if (session := self.controller.session) and (dock := self.parent()):
            session.scene.point_at((x, y))
            dock.raise_()
            self.tabs.setCurrentIndex(1)
            self._follow()
