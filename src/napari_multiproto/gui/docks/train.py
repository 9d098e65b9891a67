"""The training dock. Brushing goes on while it works."""

from pathlib import Path

import napari
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QSpinBox,
)

from ... import pipeline
from ...errors import MultiprotoError
from ...training.recipes import LOSSES, RECIPES, recipe_named
from ...training.record import PLOT_NAME, Record
from ...workspace import Workspace
from ..panels.panel import button, plain_label, row_of, starting_folder
from .side import SideDock

FOLLOW_MS, PLOT_PX = 1000, 290
INTRODUCTION = (
    "Train an embedder on the marks of all the project's slides. It pays from some hundred patches a class "
    "on several slides; for a few strokes, a preset is better."
)


class TrainDock(SideDock):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__(napari_viewer)
        self.folder: Path | None = None
        self.result: Record | None = None
        self.recipe, self.loss = QComboBox(), QComboBox()
        self.recipe.addItems(list(RECIPES))
        self.loss.addItems(list(LOSSES))
        self.backbone = QLineEdit(toolTip="A preset, a timm or hub name, or an embedder's folder")
        self.episodes, self.augment = QSpinBox(minimum=1, maximum=10**6), QCheckBox("Vary stain and focus")
        self.recipe.currentTextChanged.connect(self._show_recipe)
        self.start_button = button(
            "Train…", self._start, "Choose a folder. A run that was stopped there goes on"
        )
        self.stop_button = button("Stop", self.controller.training.cancel)
        self.use_button = button("Use it", self._use, "Classify this project with the new embedder")
        self.stage, self.bar, self.plot = plain_label(), QProgressBar(maximumHeight=14), QLabel()
        form = QFormLayout()
        for name, field in (
            ("Recipe", self.recipe),
            ("Backbone", self.backbone),
            ("Loss", self.loss),
            ("Episodes", self.episodes),
            ("", self.augment),
        ):
            form.addRow(name, field)
        self.column.addWidget(plain_label(text=INTRODUCTION))
        self.column.addLayout(form)
        self.column.addLayout(row_of(self.start_button, self.stop_button, self.use_button))
        for widget in (self.stage, self.bar, self.plot):
            self.column.addWidget(widget)
        self.column.addStretch(1)
        self._clock = QTimer(self, interval=FOLLOW_MS)
        self._clock.timeout.connect(self._show_progress)
        self._show_recipe(self.recipe.currentText())

    def refresh(self) -> None:
        super().refresh()
        is_busy, session = self.controller.training.busy, self.controller.session
        self.start_button.setEnabled(bool(session) and not is_busy)
        self.stop_button.setEnabled(is_busy)
        self.use_button.setEnabled(bool(session and self.result))
        self.bar.setVisible(is_busy)
        if is_busy != self._clock.isActive():
            self._clock.start() if is_busy else self._clock.stop()
            self._show_progress()

    def _show_recipe(self, name: str) -> None:
        self.backbone.setText(RECIPES[name].backbone)
        self.loss.setCurrentText(RECIPES[name].loss)
        self.episodes.setValue(RECIPES[name].episodes)
        self.augment.setChecked(RECIPES[name].augment)

    def _start(self) -> None:
        controller, start = self.controller, str(self.folder or starting_folder(self.controller))
        if not controller.session or not (
            name := QFileDialog.getExistingDirectory(self, "A folder for the embedder", start)
        ):
            return
        try:
            recipe = recipe_named(
                self.recipe.currentText(),
                backbone=self.backbone.text().strip(),
                loss=self.loss.currentText(),
                episodes=self.episodes.value(),
                augment=self.augment.isChecked(),
            )
        except MultiprotoError as error:
            controller.report(str(error))
            return
        self.folder, self.result = Path(name), None
        controller.report("")
        steps = pipeline.train(
            controller.session.document.project, self.folder, recipe, Workspace(controller.device)
        )
        controller.training.start(steps, self._finish)

    def _finish(self, record: Record) -> None:
        self.result = record
        self._show_progress()
        self.refresh()

    def _use(self) -> None:
        self.controller.edit(lambda project: project.with_settings(embedder=self.folder))

    def _show_progress(self) -> None:
        progress = self.controller.training.progress
        self.stage.setText(self.result.summary if self.result else progress.stage if progress else "")
        self.bar.setRange(0, progress.total if progress else 0)
        self.bar.setValue(progress.done if progress else 0)
        if self.folder and (picture := QPixmap()).load(str(self.folder / PLOT_NAME)):
            self.plot.setPixmap(picture.scaledToWidth(PLOT_PX, Qt.TransformationMode.SmoothTransformation))
