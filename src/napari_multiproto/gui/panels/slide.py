"""Step 1: the project's slides, and the pixel size and scanner of the one that is shown."""

from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QLabel, QLineEdit, QListWidget, QMessageBox

from ...errors import MultiprotoError, PixelSizeError
from ...project import MarkedSlide
from ...settings import PROJECT_SUFFIX
from ...slide import SLIDE_SUFFIXES
from ...slide.slide import typed_pixel_size
from ..controller import Controller
from .panel import Panel, ask_to_open, button, plain_label, show_text, starting_folder

SPELLINGS = (*SLIDE_SUFFIXES, *map(str.upper, SLIDE_SUFFIXES))
SLIDES = f"Slides ({' '.join(f'*{each}' for each in SPELLINGS)} zarr.json .zattrs)"
MOST_ROWS = 4


class SlidePanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__("1  Slides", controller)
        patterns = (
            SLIDES.replace("Slides (", f"Slides and projects (*{PROJECT_SUFFIX} ") + ";;Results (*.json)"
        )
        self.open_button = button(
            "Open…",
            lambda: ask_to_open(controller, self, "Open a slide or project", patterns, controller.open),
        )
        self.add_button = button(
            "Add…", self._add, "Add slides to this project. They share its classes and supports"
        )
        self.relink = button(
            "Relink…",
            lambda: ask_to_open(controller, self, "Find a missing slide", SLIDES, controller.files.relink),
            "Show where a missing slide is now. Others in its folder are found too",
        )
        self.remove = button("Remove", self._remove, "Take the selected slide out of the project")
        self.pixel_size = QLineEdit(placeholderText="unknown", maximumWidth=64)
        self.pixel_size.editingFinished.connect(self._set_pixel_size)
        self.scanner = QLineEdit(placeholderText="scanner", focusPolicy=Qt.FocusPolicy.ClickFocus)
        self.scanner.setToolTip("The scanner. Each has a profile in the model, under this name")
        self.scanner.editingFinished.connect(self._set_scanner)
        self.name, self.list, self._listed = (
            plain_label(),
            QListWidget(focusPolicy=Qt.FocusPolicy.NoFocus),
            object(),
        )
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setMinimumWidth(100)
        self.list.itemClicked.connect(self._switch)
        self.add_row(self.open_button, self.add_button, self.relink, self.remove)
        self.column.addWidget(self.name)
        self.column.addWidget(self.list)
        self.add_row(self.pixel_size, QLabel("µm/px"), self.scanner)

    def next_step(self) -> str:
        if not (session := self.controller.session):
            return "Open a slide, or try one from File > Open Sample."
        try:
            session.document.slide.require_mpp()
        except PixelSizeError as error:
            return f"{error} Type it below and press Enter: about 0.5 for a 20x scan, 0.25 for 40x."
        return ""

    def refresh(self) -> None:
        document = self.controller.session.document if self.controller.session else None
        slide, entries = (document.slide, document.project.slides) if document else (None, ())
        size = f"{slide.path.name}, {slide.shape[1]:,} × {slide.shape[0]:,} px" if slide else ""
        show_text(self.name, size if len(entries) < 2 else "")
        for each in (self.pixel_size, self.scanner, self.add_button):
            each.setEnabled(bool(slide))
        if not self.pixel_size.isModified():
            self.pixel_size.setText(f"{slide.mpp:.4g}" if slide and slide.mpp else "")
        if not self.scanner.isModified():
            self.scanner.setText(document.project.entry(document.slide).scanner if document else "")
        if (
            listed := (slide, [(each.path, each.scanner, bool(each.marks)) for each in entries])
        ) != self._listed:
            self._listed = listed  # the drive is asked only when the list changes
            self._list(entries, slide.fingerprint if slide else "")
        missing = any(
            "missing" in self.list.item(row).data(Qt.ItemDataRole.UserRole) for row in range(len(entries))
        )
        self.relink.setVisible(missing or bool(self.controller.stranded))

    def _list(self, entries: tuple[MarkedSlide, ...], shown: str) -> None:
        self.list.clear()
        for row, each in enumerate(entries):
            state = "missing" if not each.path.exists() else "marked" if each.marks else "unmarked"
            self.list.addItem(f"{each.path.name} · {state} · {each.scanner}")
            self.list.item(row).setData(Qt.ItemDataRole.UserRole, state)
            if each.fingerprint == shown:
                self.list.setCurrentRow(row)
        self.list.setFixedHeight(
            min(len(entries), MOST_ROWS) * self.list.sizeHintForRow(0) + 8 if entries else 0
        )
        for each in (self.list, self.remove):
            each.setVisible(len(entries) > 1)

    def _switch(self, item: Any) -> None:
        if session := self.controller.session:
            self.controller.navigation.switch_to(
                session.document.project.slides[self.list.row(item)].fingerprint
            )

    def _add(self) -> None:
        folder = str(starting_folder(self.controller))
        if names := QFileDialog.getOpenFileNames(self, "Add slides", folder, f"{SLIDES};;All files (*)")[0]:
            self.controller.files.add_slides([Path(each) for each in names])

    def _remove(self) -> None:
        if session := self.controller.session:
            entry = session.document.project.slides[self.list.currentRow()]
            question = (
                f"Remove this slide and its {len(entry.marks)} marks from the project? Undo brings them back."
            )
            if (
                not entry.marks
                or QMessageBox.question(self, "Remove", question) == QMessageBox.StandardButton.Yes
            ):
                self.controller.navigation.remove_slide(entry.fingerprint)

    def _set_scanner(self) -> None:
        if (session := self.controller.session) and self.scanner.isModified():
            name = self.scanner.text()
            self.scanner.setModified(False)
            self.controller.edit(lambda project: project.with_scanner(session.document.slide, name))
        self.scanner.clearFocus()

    def _set_pixel_size(self) -> None:
        session, text = self.controller.session, self.pixel_size.text()
        if not (session and self.pixel_size.isModified()):
            return
        self.pixel_size.setModified(False)
        self.pixel_size.clearFocus()
        try:
            mpp = typed_pixel_size(text)
        except MultiprotoError as error:
            self.controller.report(str(error))
        else:
            self.controller.navigation.show_slide(session.document.slide.path, mpp)
