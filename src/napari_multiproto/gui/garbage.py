"""Keeping Python's garbage collector from holding up the window.

With napari and torch loaded, a full collection takes a third of a second. Python starts one now and
then, and napari one for each layer that is removed. So what is there to stay is set aside from them.
"""

import gc
import sys

OLDEST_GENERATION = 2

_modules_seen = 0


def keep_pauses_short() -> None:
    if _before_collection not in gc.callbacks:
        gc.callbacks.append(_before_collection)


def release() -> None:
    global _modules_seen
    if _before_collection in gc.callbacks:
        gc.callbacks.remove(_before_collection)
    _modules_seen = 0
    gc.unfreeze()


def renew() -> None:
    """What was set aside may hold a slide that has since been closed, and with it an open file."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _before_collection(phase: str, info: dict[str, int]) -> None:
    global _modules_seen
    if phase == "start" and info["generation"] == OLDEST_GENERATION and len(sys.modules) > _modules_seen:
        _modules_seen = len(sys.modules)
        gc.freeze()
