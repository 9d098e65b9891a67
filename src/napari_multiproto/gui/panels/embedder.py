"""Choosing the embedder: a preset, a name or a folder."""

from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QFileDialog, QInputDialog, QMessageBox

from ...embedding.presets import PRESETS
from ..controller import Controller
from .panel import starting_folder

BY_NAME, FROM_FOLDER = "timm or hub name…", "Folder…"


class EmbedderChoice(QComboBox):
    def __init__(self, controller: Controller) -> None:
        super().__init__(focusPolicy=Qt.FocusPolicy.NoFocus, minimumContentsLength=8)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._controller = controller
        for row, (name, preset) in enumerate(PRESETS.items()):
            self.addItem(name, name)
            self.setItemData(row, preset.notice, Qt.ItemDataRole.ToolTipRole)
        self.addItems([BY_NAME, FROM_FOLDER])
        self.activated.connect(self._choose)

    def show_name(self, name: str) -> None:
        if self.findData(name) < 0:
            self.insertItem(self.count() - 2, Path(name).name, name)
        self.setCurrentIndex(self.findData(name))

    def wheelEvent(self, event: object) -> None:
        """Scrolling the dock must not start a download."""

    def _choose(self, row: int) -> None:
        name = self.itemData(row)
        if name is None and self.itemText(row) == FROM_FOLDER:
            name = QFileDialog.getExistingDirectory(
                self, "An embedder's folder", str(starting_folder(self._controller))
            )
        elif name is None:
            name = QInputDialog.getText(self, "Embedder", "Such as resnet50.a1_in1k, or owner/model:")[
                0
            ].strip()
        if name in PRESETS and PRESETS[name].is_restricted:
            question = f"{PRESETS[name].notice}\n\nIt is downloaded on first use. Go on?"
            name = (
                name
                if QMessageBox.question(self, "Licence", question) == QMessageBox.StandardButton.Yes
                else ""
            )
        if name:
            self._controller.edit(lambda project: project.with_settings(embedder=name))
        self._controller.changed.emit()
