"""A run over a cohort: its slides' outcomes, its progress, and the tables and report that sum it up."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from .. import pipeline
from ..export.output import Output
from ..export.results import UNLIKE, Results
from ..export.tables import update_area_table
from ..model import Model, find_scanner
from ..progress import Progress, Steps
from ..settings import BLOCK_CELLS, CELL_UM
from ..slide import Slide
from .listing import Entry
from .report import REPORT_NAME, ratio_of, update_failures, write_report
from .slide_job import Job, Outcome, begin, begin_opened, ends_the_run, failed

log = logging.getLogger(__name__)

BLOCK_MM2 = (BLOCK_CELLS * CELL_UM / 1000) ** 2
LABELLING = ("Classifying", "Segmenting")


@dataclass
class Cohort:
    folder: Path
    outcomes: list[Outcome] = field(default_factory=list)  # as they finish

    @property
    def failures(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.failure]

    @property
    def report(self) -> Path:
        return self.folder / REPORT_NAME


class _Pace:
    """Slides that were finished before take no time, and say nothing about those to come."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._timed, self._mm2, self._start = total, 0, 0, 0.0, time.monotonic()

    def count(self, outcome: Outcome) -> None:
        self._done += 1
        if outcome.results and not outcome.was_finished:
            self._timed, self._mm2 = self._timed + 1, self._mm2 + outcome.mm2
        elif not self._timed:
            self._start = time.monotonic()

    def progress(self, inner: Progress, cohort: Cohort) -> Progress:
        blocks, total = (inner.done, inner.total) if inner.stage in LABELLING and inner.total else (0, 1)
        share, seconds = blocks / total, time.monotonic() - self._start
        parts = [f"{self._done} of {self._total} slides"]
        if self._timed + share:
            left = seconds / (self._timed + share) * (self._total - self._done - share)
            rate = (self._mm2 + blocks * BLOCK_MM2) / seconds
            parts += [f"{rate:.1f} mm²/s", f"{timedelta(seconds=round(left))} left"]
        detail = ", ".join([*parts, inner.stage.lower()] if inner.stage and not self._timed else parts)
        return Progress("Slides", round(100 * (self._done + share)), 100 * self._total, cohort, detail=detail)


def run_cohort(
    model: Model,
    entries: Sequence[Entry],
    folder: Path,
    output: Output,
    device: str,
    *,
    scheduler: str | None = None,
    ratio: Sequence[str] | None = None,
    again: bool = False,
) -> Steps[Cohort]:
    ratio = ratio_of(model.classes, ratio)
    if unknown := sorted(
        {each.scanner for each in entries if each.scanner and not find_scanner(model.scanners, each.scanner)}
    ):
        log.warning("The model has no profile for “%s”, so appearance chooses one.", "”, “".join(unknown))
    # One slide is likely to be looked at next; many would only push out those that are being worked on.
    is_single, folder = len(entries) == 1 and not scheduler, folder.absolute()
    job = Job.of(model, folder, output, device, fills_cache=is_single, again=again)
    if scheduler:
        from .cluster import on_cluster
    events = on_cluster(job, entries, scheduler) if scheduler else _in_process(job, entries)
    cohort, pace = Cohort(folder), _Pace(len(entries))
    try:
        with closing(events):  # type: ignore[type-var]
            for event in events:
                if isinstance(event, Outcome):
                    cohort.outcomes.append(event)
                    pace.count(event)
                yield pace.progress(event if isinstance(event, Progress) else Progress(""), cohort)
    finally:
        if cohort.outcomes:
            update_area_table(folder)
            update_failures(folder, cohort.outcomes)
    yield from write_report(folder, ratio)
    return cohort


def run_one(model: Model, slide: Slide, folder: Path, output: Output, device: str) -> Steps[Results]:
    """As a run does it, but anew and without a report. A failure is raised."""
    pipeline.needed_for(output, model.settings, slide)  # a slip leaves no folder behind
    job = Job.of(model, folder, output, device, fills_cache=True, again=True)
    outcome = yield from begin_opened(job, Entry(slide.path, slide.given_mpp), slide)
    assert isinstance(outcome, Outcome) and outcome.results
    update_area_table(folder)
    if UNLIKE in outcome.flags:
        log.warning("%s %s. Its classes may be wrong.", slide.path.name, UNLIKE)
    return outcome.results


def _in_process(job: Job, entries: Sequence[Entry]) -> Iterator[Outcome | Progress]:
    for entry in entries:
        try:
            outcome = yield from begin(job, entry)
        except Exception as error:
            if ends_the_run(error):
                raise
            outcome = failed(entry, error)
        assert isinstance(outcome, Outcome)
        yield outcome
