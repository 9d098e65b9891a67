"""Long operations are generators: they yield progress, return a result and stop when closed."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from .errors import EmbedderError, is_out_of_memory

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int = 0  # 0 where the amount of work is unknown
    partial: Any = None  # the result so far, where there is one to show
    urgent: bool = False  # `partial` now covers what the user is looking at
    detail: str = ""  # such as a rate and the time left


Steps = Generator[Progress, None, Result]
OnProgress = Callable[[Progress], object] | None


def drain(steps: Steps[Result], on_progress: OnProgress = None) -> Result:
    """Run an operation to its end. An exception from `on_progress` cancels it."""
    with closing(steps):
        while True:
            try:
                progress = next(steps)
            except StopIteration as finished:
                return finished.value
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise EmbedderError(
                    "The GPU ran out of memory. Close other programs that use it, or choose the device "
                    "cpu. Your marks, and what was embedded so far, are kept."
                ) from error
            if on_progress:
                on_progress(progress)
