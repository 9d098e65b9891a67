"""Step 1: the slide and its pixel size."""

from qtpy.QtWidgets import QLabel, QLineEdit

from ...errors import PixelSizeError
from ...settings import PROJECT_SUFFIX
from ...slide import SLIDE_SUFFIXES
from ..controller import Controller
from .panel import Panel, button, plain_label, show_text


class SlidePanel(Panel):
    def __init__(self, controller: Controller) -> None:
        super().__init__("1  Slide", controller)
        patterns = " ".join(f"*{each}" for each in (*SLIDE_SUFFIXES, PROJECT_SUFFIX))
        self.open_button = button(
            "Open…",
            lambda: self.ask_to_open(
                "Open a slide or project", f"Slides and projects ({patterns})", controller.open
            ),
        )
        self.pixel_size = QLineEdit(placeholderText="unknown", maximumWidth=80)
        self.pixel_size.editingFinished.connect(self._set_pixel_size)
        self.name = plain_label()
        self.add_row(self.open_button, self.pixel_size, QLabel("µm/px"))
        self.column.addWidget(self.name)

    def next_step(self) -> str:
        if not (session := self.controller.session):
            return "Open a slide, or try one from File > Open Sample."
        try:
            session.document.slide.require_mpp()
        except PixelSizeError as error:
            return f"{error} Type it below and press Enter: about 0.5 for a 20x scan, 0.25 for 40x."
        return ""

    def refresh(self) -> None:
        slide = self.controller.session.document.slide if self.controller.session else None
        show_text(
            self.name, f"{slide.path.name}, {slide.shape[1]:,} × {slide.shape[0]:,} px" if slide else ""
        )
        self.pixel_size.setEnabled(bool(slide))
        if not self.pixel_size.isModified():
            self.pixel_size.setText(f"{slide.mpp:.4g}" if slide and slide.mpp else "")

    def _set_pixel_size(self) -> None:
        session, text = self.controller.session, self.pixel_size.text()
        if not (session and self.pixel_size.isModified()):
            return
        self.pixel_size.setModified(False)
        self.pixel_size.clearFocus()
        try:
            mpp = float(text.replace(",", "."))  # no pixel size is over 1,000, so a comma is the decimal mark
        except ValueError:
            self.controller.report(f"“{text}” is not a number. Type the pixel size in µm, such as 0.5.")
        else:
            self.controller.open(session.source, mpp)
