"""Messages, progress and the device in use, which stay in sight below the steps."""

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QHBoxLayout, QProgressBar, QVBoxLayout, QWidget

from ..controller import Controller
from .panel import button, plain_label, show_text

PROGRESS_INTERVAL_MS = 250
PROBLEM_STYLE = "background: #8a2d00; color: white; padding: 4px;"


class StatusPanel(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.problem, self.note, self.activity = plain_label(PROBLEM_STYLE), plain_label(), plain_label()
        for label in (self.problem, self.note):
            label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.bar = QProgressBar(textVisible=False, maximumHeight=10)
        self.cancel = button("Cancel", controller.cancel)
        column, row = QVBoxLayout(self, spacing=2), QHBoxLayout()
        column.setContentsMargins(0, 0, 0, 0)
        for label in (self.problem, self.note, self.activity):
            column.addWidget(label)
        row.addWidget(self.bar)
        row.addWidget(self.cancel)
        column.addLayout(row)
        # On a timer, because each repaint of the window holds up the overlay's frame.
        self._clock = QTimer(self, interval=PROGRESS_INTERVAL_MS)
        self._clock.timeout.connect(self._show_progress)

    def refresh(self) -> None:
        controller = self._controller
        problems = [controller.save_problem, controller.message if controller.message_is_problem else ""]
        show_text(self.problem, "\n".join(filter(None, problems)))
        show_text(self.note, "" if controller.message_is_problem else controller.message)
        if not controller.busiest:
            self._clock.stop()
            self._show_progress()
        elif not self._clock.isActive():
            self._clock.start()

    def _show_progress(self) -> None:
        runner, session = self._controller.busiest, self._controller.session
        progress = runner.progress if runner else None
        self.cancel.setEnabled(bool(runner))
        self.bar.setRange(0, progress.total if progress else 1)
        self.bar.setValue(progress.done if progress else 0)
        device = session.live.workspace.device_in_use if session else None
        stage = progress.stage if progress else "Working" if runner else "Ready"
        self.activity.setText(f"{stage} · {device}" if device else stage)
