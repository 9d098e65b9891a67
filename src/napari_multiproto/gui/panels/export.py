"""Step 5: results, the model and the project's file."""

import html
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog

from ...export.output import STANDARD, Output
from ...settings import MODEL_SUFFIX, PROJECT_SUFFIX
from ..controller import Controller
from ..launch import COHORT, open_dock
from .export_dialog import ExportDialog
from .panel import Panel, button, starting_folder


class ExportPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__("5  Export", controller)
        self.export = button(
            "Export mask…", self._export, "The mask, outlines for QuPath, an overview and areas"
        )
        self.save_model = button(
            "Save model…",
            lambda: self.ask_to_save("Save the model", MODEL_SUFFIX, controller.files.save_model),
            "For classifying other slides with: multiproto predict",
        )
        self.save_project = button(
            "Save project as…",
            lambda: self.ask_to_save("Save the project", PROJECT_SUFFIX, controller.files.save_project_as),
        )
        self.more = button(
            "Export as…", self._choose, "Other formats, a region, another resolution, or your strokes"
        )
        self.apply = button(
            "Cohort…", partial(open_dock, controller.viewer, COHORT), "Apply the model to a folder of slides"
        )
        self.add_row(self.export, self.more, self.apply)
        self.add_row(self.save_model, self.save_project)

    def next_step(self) -> str:
        return "Brush where the overlay is wrong. When it is right, export it."

    def refresh(self) -> None:
        session = self.controller.session
        self.setEnabled(bool(session))
        for each in (self.export, self.more, self.save_model):
            each.setEnabled(not self.controller.writing.busy)
        if session:
            tip = f"Every stroke is saved at once, now to {session.document.file.path}"
            self.save_project.setToolTip(f"<p>{html.escape(tip)}</p>")

    def _choose(self) -> None:
        if session := self.controller.session:
            self.dialog = dialog = ExportDialog(self, session)
            dialog.accepted.connect(lambda: self._export(dialog.output, dialog.prediction.isChecked()))
            dialog.finished.connect(dialog.deleteLater)
            dialog.open()

    def _export(self, output: Output = STANDARD, is_predicted: bool = True) -> None:
        if name := QFileDialog.getExistingDirectory(
            self, "Export into this folder", str(starting_folder(self.controller))
        ):
            files = self.controller.files
            (files.export if is_predicted else files.export_marks)(Path(name), output)
