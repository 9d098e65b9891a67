"""The dock that applies a model to a folder of slides. Brushing goes on while it works."""

from functools import partial
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import Qt, QTimer, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QFormLayout, QLineEdit, QListWidget, QProgressBar

from ... import pipeline
from ...cohort.listing import list_slides
from ...cohort.running import Cohort, run_cohort
from ...export.output import STANDARD
from ...model import Model
from ...progress import Progress, Steps
from ...settings import MODEL_SUFFIX
from ...slide.slide import typed_pixel_size
from ..panels.panel import button, plain_label, row_of, starting_folder
from .side import SideDock

FOLLOW_MS = 400


class CohortDock(SideDock):
    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__(napari_viewer)
        self.cohort: Cohort | None = None
        self.model = QLineEdit(placeholderText="this project's")
        self.slides = QLineEdit(placeholderText="a folder or a CSV list")
        self.results = QLineEdit(placeholderText="a folder")
        self.pixel_size = QLineEdit(placeholderText="each file's own")
        self.scheduler = QLineEdit(
            placeholderText="none: this computer", toolTip="A dask scheduler's address"
        )
        form = QFormLayout()
        form.addRow(
            "Model", row_of(self.model, button("…", partial(self._ask, self.model, f"*{MODEL_SUFFIX}")))
        )
        choose_list = button(
            "CSV", partial(self._ask, self.slides, "*.csv *.tsv *.txt"), "Columns: slide, mpp, scanner"
        )
        form.addRow(
            "Slides", row_of(self.slides, button("…", partial(self._ask, self.slides, "")), choose_list)
        )
        form.addRow("Results", row_of(self.results, button("…", partial(self._ask, self.results, ""))))
        form.addRow("µm/px", self.pixel_size)
        form.addRow("Cluster", self.scheduler)
        self.start_button = button("Apply", self._start, "Slides that are finished there are skipped")
        self.stop_button = button("Stop", self.controller.applying.cancel)
        self.report_button = button("Open the report", self._show_report)
        self.stage, self.bar = plain_label(), QProgressBar(maximumHeight=14, textVisible=False)
        self.list = QListWidget(
            focusPolicy=Qt.FocusPolicy.NoFocus, wordWrap=True, spacing=2, minimumWidth=100
        )
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.itemDoubleClicked.connect(self._open)
        self.column.addLayout(form)
        self.column.addLayout(row_of(self.start_button, self.stop_button, self.report_button))
        for widget in (self.stage, self.bar, self.list):
            self.column.addWidget(widget)
        for field in (self.model, self.slides, self.results):
            field.textChanged.connect(self.refresh)
        self._clock = QTimer(self, interval=FOLLOW_MS)
        self._clock.timeout.connect(self._show_progress)
        self.controller.applying.progressed.connect(self._note)

    def refresh(self) -> None:
        super().refresh()
        is_busy, session = self.controller.applying.busy, self.controller.session
        has_model = bool(self.model.text().strip() or (session and session.live.can_classify))
        is_given = has_model and bool(self.slides.text().strip() and self.results.text().strip())
        self.start_button.setEnabled(is_given and not is_busy)
        self.stop_button.setEnabled(is_busy)
        self.report_button.setEnabled(bool(self.cohort and not is_busy and self.cohort.report.exists()))
        self.bar.setVisible(is_busy)
        if is_busy != self._clock.isActive():
            self._clock.start() if is_busy else self._clock.stop()
            self._show_progress()

    def _ask(self, field: QLineEdit, patterns: str) -> None:
        start = field.text() or str(starting_folder(self.controller))
        if patterns:
            name = QFileDialog.getOpenFileName(self, "Choose a file", start, patterns)[0]
        else:
            name = QFileDialog.getExistingDirectory(self, "Choose a folder", start)
        field.setText(name or field.text())

    def _start(self) -> None:
        controller, session = self.controller, self.controller.session
        fields = self.model, self.slides, self.results, self.pixel_size, self.scheduler
        model_path, slides, results, size, scheduler = (each.text().strip().strip('"') for each in fields)
        project = session.document.project if session else None

        def steps() -> Steps[Cohort]:
            yield Progress("Looking for slides")
            entries = list_slides([slides], typed_pixel_size(size))
            if model_path or not (session and project):
                model = Model.load(Path(model_path).expanduser())
            else:
                model = yield from pipeline.fit(project, session.live.workspace)
            folder, applied = Path(results).expanduser(), pipeline.as_applied(model, None, None)
            return (
                yield from run_cohort(
                    applied, entries, folder, STANDARD, controller.device, scheduler=scheduler
                )
            )

        self.cohort = None
        self.list.clear()
        controller.report("")
        controller.applying.start(steps(), self._finish)

    def _note(self, progress: Progress) -> None:
        self.cohort = progress.partial if isinstance(progress.partial, Cohort) else self.cohort

    def _finish(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self._show_progress()
        self.refresh()

    def _show_progress(self) -> None:
        progress, outcomes = (
            self.controller.applying.progress,
            list(self.cohort.outcomes) if self.cohort else [],
        )
        failed = sum(bool(each.failure) for each in outcomes)
        ended = f"{len(outcomes) - failed} finished, {failed} failed. Double-click one to correct it."
        self.stage.setText(progress.detail or progress.stage if progress else ended * bool(outcomes))
        self.bar.setRange(0, progress.total if progress else 0)
        self.bar.setValue(progress.done if progress else 0)
        self.list.addItems([each.summary for each in outcomes[self.list.count() :]])

    def _open(self, item: Any) -> None:
        if self.cohort and (results := self.cohort.outcomes[self.list.row(item)].results):
            self.controller.open(results.record)

    def _show_report(self) -> None:
        if self.cohort:
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.cohort.report)))
