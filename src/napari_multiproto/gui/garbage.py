"""Keeping Python's garbage collector from holding up the window.

With napari and torch loaded, a full collection takes a third of a second. Python starts one now and
then, and napari one for each layer that is removed. So what is there to stay is set aside from them.
"""

import gc


def set_aside() -> None:
    gc.freeze()


def release() -> None:
    """What was set aside may hold a slide that has since been closed."""
    gc.unfreeze()


def renew() -> None:
    release()
    gc.collect()
    set_aside()
