"""Choosing what an export covers, how finely, and in which formats."""

from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QDoubleSpinBox,
    QFormLayout,
    QWidget,
)

from ...export.output import COARSEST_MPP, Output
from ...settings import MARK_FORMATS
from ..controller import Session

TITLES = {
    "ome-tiff": "OME-TIFF, for QuPath",
    "ome-zarr": "OME-Zarr labels",
    "png": "PNG, for small regions",
    "confidence": "Confidence map",
    "predicted-patches": "Patches, labelled by the model",
    "strokes": "My strokes, as GeoJSON and a mask",
    "patches": "Patches under my strokes",
}


class ExportDialog(QDialog):
    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, windowTitle="Export")
        document, form, view = session.document, QFormLayout(self), session.scene.view()
        self.area, self._regions = QComboBox(), {"Whole slide": None}
        if view:
            self._regions["Current view"] = view.left, view.top, *view.shape[::-1]  # type: ignore[assignment]
        for number, region in enumerate(document.project.entry(document.slide).measured, 1):
            self._regions[f"Region {number}"] = region
        self.area.addItems(list(self._regions))
        self.area.setToolTip("To draw a region, press R and drag around it")
        self.pixel_size = QDoubleSpinBox(maximum=COARSEST_MPP, decimals=3, singleStep=0.5, suffix=" µm")
        self.pixel_size.setSpecialValueText("automatic")
        self.prediction = QCheckBox("Mask, outlines, overview and areas", checked=session.live.can_classify)
        self.prediction.setEnabled(session.live.can_classify)
        self.formats = {name: QCheckBox(title) for name, title in TITLES.items()}
        form.addRow("Area", self.area)
        form.addRow("Pixel size", self.pixel_size)
        form.addRow("Prediction", self.prediction)
        for name, box in self.formats.items():
            form.addRow("Marks" if name == MARK_FORMATS[0] else "", box)
            box.setEnabled(bool(document.painting.regions))
            box.toggled.connect(self._refresh)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.go = self.buttons.addButton("Choose a folder…", QDialogButtonBox.ButtonRole.AcceptRole)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        form.addRow(self.buttons)
        self.prediction.toggled.connect(self._refresh)
        self._refresh()

    @property
    def output(self) -> Output:
        formats = [name for name, box in self.formats.items() if box.isChecked() and box.isEnabled()]
        return Output(formats, self._regions[self.area.currentText()], self.pixel_size.value() or None)

    def _refresh(self) -> None:
        for name in self.formats.keys() - MARK_FORMATS:
            self.formats[name].setEnabled(self.prediction.isChecked())
        self.go.setEnabled(self.prediction.isChecked() or bool(self.output.formats))
