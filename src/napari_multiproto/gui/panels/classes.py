"""Step 2: the list of classes."""

from functools import partial

from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QCheckBox,
    QColorDialog,
    QHBoxLayout,
    QLineEdit,
    QMenu,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from ...annotations.classes import TissueClass
from ...annotations.importing import ANNOTATION_SUFFIXES
from ..controller import Controller
from ..layer_import import importable
from .panel import Panel, ask_to_open, button, literal

ROW_PX, MOST_ROWS = 24, 6


class ClassRow(QWidget):
    def __init__(self, class_id: int, controller: Controller) -> None:
        super().__init__()
        self._id, self._controller, self._color = class_id, controller, ""
        self.select = button("", lambda: controller.select_class(class_id), "Brush this class (number key)")
        self.select.setCheckable(True)
        self.swatch = button("", self._pick_color, "Change the colour")
        self.name = QLineEdit(focusPolicy=Qt.FocusPolicy.ClickFocus)
        self.name.editingFinished.connect(self._rename)
        self.background = QCheckBox("bg", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.background.setToolTip("Background, such as glass: classified, but not counted as tissue")
        self.background.clicked.connect(lambda checked: self._change(background=checked))
        self.remove = button(
            "×",
            lambda: controller.edit(lambda project: project.without_class(class_id)),
            "Remove the class and its strokes (can be undone)",
        )
        row = QHBoxLayout(self, spacing=3)
        row.setContentsMargins(0, 0, 0, 0)
        for widget in (self.select, self.swatch, self.name, self.background, self.remove):
            row.addWidget(widget)
        for widget in (self.select, self.swatch, self.remove):
            widget.setFixedSize(ROW_PX, ROW_PX - 2)
        self.setFixedHeight(ROW_PX)

    def show_class(self, tissue_class: TissueClass, position: int, selected: bool) -> None:
        self.select.setText(str((position + 1) % 10) if position < 10 else "")
        self.select.setChecked(selected)
        self.background.setChecked(tissue_class.background)
        if tissue_class.color != self._color:
            self._color = tissue_class.color
            self.swatch.setStyleSheet(f"QPushButton {{ background: {self._color}; }}")
        if not self.name.isModified() and self.name.text() != tissue_class.name:
            self.name.setText(tissue_class.name)

    def _change(self, **changes: object) -> None:
        self._controller.edit(lambda project: project.with_class_changed(self._id, **changes))

    def _rename(self) -> None:
        if self.name.isModified():
            self.name.setModified(False)
            self._change(name=self.name.text().strip())
        self.name.clearFocus()

    def _pick_color(self) -> None:
        if (color := QColorDialog.getColor(QColor(self._color), self)).isValid():
            self._change(color=color.name())


class ClassesPanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__("2  Classes", controller)
        self.rows: dict[int, ClassRow] = {}
        holder = QWidget()
        self._list = QVBoxLayout(holder, spacing=0)
        self._list.setContentsMargins(0, 0, 0, 0)
        self._scroll = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
        self._scroll.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._scroll.setStyleSheet("QScrollArea { padding: 0; margin: 0; border: none; }")
        self._scroll.setWidget(holder)
        self.column.addWidget(self._scroll)
        self.add_button = button("Add class", self._add)
        self.import_button = button(
            "Import…",
            self._import,
            "Classes and regions from QuPath, ASAP, ImageScope, a mask or a napari layer",
        )
        self.add_row(self.add_button, self.import_button)

    def next_step(self) -> str:
        return "Add and name a class for each kind of tissue, two or more." if len(self.rows) < 2 else ""

    def refresh(self) -> None:
        session = self.controller.session
        self.setEnabled(bool(session))
        classes = session.document.project.classes if session else ()
        for class_id in self.rows.keys() - {each.id for each in classes}:
            self._list.removeWidget(row := self.rows.pop(class_id))
            row.hide()
            row.deleteLater()
        for position, each in enumerate(classes):
            if each.id not in self.rows:
                self.rows[each.id] = ClassRow(each.id, self.controller)
            if self._list.indexOf(self.rows[each.id]) != position:
                self._list.insertWidget(position, self.rows[each.id])
            selected = bool(session and session.scene.brush.class_id == each.id)
            self.rows[each.id].show_class(each, position, selected)
        self._scroll.setFixedHeight(ROW_PX * min(len(classes), MOST_ROWS) + 4)

    def _import(self) -> None:
        controller, patterns = self.controller, f"Annotations and masks (*{' *'.join(ANNOTATION_SUFFIXES)})"
        from_file = partial(
            ask_to_open, controller, self, "Import annotations", patterns, controller.files.import_annotations
        )
        if not (layers := importable(controller.viewer)):
            from_file()
            return
        (menu := QMenu(self)).setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction("From a file…", from_file)
        for layer in layers:
            menu.addAction(
                literal(f"From the layer “{layer.name}”"), partial(controller.files.import_layer, layer)
            )
        menu.popup(self.import_button.mapToGlobal(self.import_button.rect().bottomLeft()))

    def _add(self) -> None:
        for row in self.rows.values():
            row.name.clearFocus()  # keeps a name that is still being typed
        before = set(self.rows)
        self.controller.add_class()
        for class_id in self.rows.keys() - before:
            row = self.rows[class_id]
            row.show()
            row.name.setFocus()
            row.name.selectAll()
            QTimer.singleShot(0, self._scroll_to_end)

    def _scroll_to_end(self) -> None:
        bar = self._scroll.verticalScrollBar()
        bar.setValue(bar.maximum())
