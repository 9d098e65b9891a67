"""Running an operation in the background, and hearing from it on the GUI thread."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from qtpy.QtCore import QCoreApplication, QEventLoop, QObject, Signal

from ..errors import MultiprotoError
from ..progress import Progress, Result, Steps, drain

log = logging.getLogger(__name__)

EXIT_WAIT_S = 10
PROGRESS_INTERVAL_S = 0.2
FIRST_FRAME_S = 0.05


class _Cancelled(Exception):
    pass


@dataclass(eq=False)
class _Job:
    on_done: Callable[[Any], object]
    cancelled: threading.Event = field(default_factory=threading.Event)
    last: Progress = Progress("")  # noqa: RUF009  (frozen)
    posted_at: float = 0.0


_alive: dict[_Job, threading.Thread] = {}


@atexit.register
def stop_all_jobs() -> None:
    """A thread that is still inside torch when Python ends aborts the process."""
    jobs = dict(_alive)
    for job in jobs:
        job.cancelled.set()
    for thread in jobs.values():
        thread.join(EXIT_WAIT_S)


def after(seconds: float, steps: Steps[Result]) -> Steps[Result]:
    time.sleep(seconds)
    yield Progress("Starting")
    return (yield from steps)


def message_for(error: BaseException) -> str:
    if isinstance(error, MultiprotoError):
        return str(error)
    log.debug("Unexpected failure", exc_info=error)
    return f"Something went wrong ({type(error).__name__}: {error}). Your strokes are safe. Try again."


def run_without_freezing(function: Callable[[], Result]) -> Result:
    """For where napari wants an answer at once: the window keeps drawing while a thread works."""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(function)
        while not wait([future], 0.02).done:
            QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
        return future.result()


class Runner(QObject):
    """One job at a time. Starting another cancels the last, whose late answers are dropped."""

    progressed = Signal(object)
    failed = Signal(str)
    busy_changed = Signal()
    _call = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self.progress: Progress | None = None
        self._job: _Job | None = None
        self._call.connect(self._deliver)

    @property
    def busy(self) -> bool:
        return self._job is not None

    def start(self, steps: Steps[Any], on_done: Callable[[Any], object] = lambda result: None) -> None:
        if self._job:
            self._job.cancelled.set()
        self._job = job = _Job(on_done)
        _alive[job] = thread = threading.Thread(target=self._run, args=(job, steps), daemon=True)
        thread.start()
        self.busy_changed.emit()

    def cancel(self) -> None:
        if self._job:
            self._job.cancelled.set()
            self._end()

    def _end(self) -> None:
        self._job = self.progress = None
        self.busy_changed.emit()

    def _finish(self, tell: Callable[[Any], object], outcome: object) -> None:
        self._end()
        tell(outcome)

    def _run(self, job: _Job, steps: Steps[Any]) -> None:
        try:
            result = drain(steps, lambda progress: self._note(job, progress))
            self._post(job, lambda: self._finish(job.on_done, result))
        except _Cancelled:
            pass
        except Exception as error:
            message = message_for(error)
            self._post(job, lambda: self._finish(self.failed.emit, message))
        finally:
            del _alive[job]

    def _note(self, job: _Job, progress: Progress) -> None:
        """Pass on the first answer at once, and other progress a few times a second."""
        if job.cancelled.is_set():
            raise _Cancelled
        last, now = job.last, time.monotonic()
        first_answer = progress.urgent or (
            progress.partial is not None and progress.partial is not last.partial
        )
        job.last = progress = progress if first_answer else replace(progress, partial=last.partial)
        if first_answer or progress.stage != last.stage or now > job.posted_at + PROGRESS_INTERVAL_S:
            job.posted_at = now
            self._post(job, lambda: self._show(progress))
        if first_answer:
            job.cancelled.wait(FIRST_FRAME_S)  # leave the cores and the interpreter to drawing it

    def _show(self, progress: Progress) -> None:
        self.progress = progress
        self.progressed.emit(progress)

    def _post(self, job: _Job, call: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # Qt has already deleted this object
            self._call.emit(job, call)

    def _deliver(self, job: _Job, call: Callable[[], object]) -> None:
        if job is self._job:
            call()
