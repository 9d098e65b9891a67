"""Step 5: results, the model and the project's file."""

import html
from pathlib import Path

from qtpy.QtWidgets import QFileDialog

from ...settings import MODEL_SUFFIX, PROJECT_SUFFIX
from ..controller import Controller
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
        self.add_row(self.export, self.save_model, self.save_project)

    def next_step(self) -> str:
        return "Brush where the overlay is wrong. When it is right, export it."

    def refresh(self) -> None:
        session = self.controller.session
        self.setEnabled(bool(session))
        for each in (self.export, self.save_model):
            each.setEnabled(not self.controller.writing.busy)
        if session:
            tip = f"Every stroke is saved at once, now to {session.document.file.path}"
            self.save_project.setToolTip(f"<p>{html.escape(tip)}</p>")

    def _export(self) -> None:
        if name := QFileDialog.getExistingDirectory(
            self, "Export into this folder", str(starting_folder(self.controller))
        ):
            self.controller.files.export(Path(name))
