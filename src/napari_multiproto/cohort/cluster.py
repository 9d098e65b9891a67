"""The slides of a run as tasks of dask.distributed. Its workers must see the same folders."""

import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from getpass import getuser
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import ClusterError
from ..progress import Progress, Steps, drain
from ..settings import BAND_BLOCKS, __version__
from .listing import Entry
from .slide_job import Job, Outcome, Plan, begin, ends_the_run, failed, join_bands, label_band

CONNECT_S, POLL_S, LISTEN_S = 10, 0.1, 1.0

# A slide uses all of a worker's cores, so further threads would only add memory.
_slides_at_once = threading.BoundedSemaphore(2)
_gpu_lock, _held = threading.Lock(), list[Any]()


def on_cluster(job: Job, entries: Sequence[Entry], address: str) -> Iterator[Outcome | Progress]:
    try:
        import distributed
    except ImportError as error:
        raise ClusterError('A scheduler needs dask.distributed: pip install "dask[distributed]".') from error
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"There is no dask scheduler at {address} ({error}). Check the address."
        ) from error
    job, gone = replace(job, loaded=None), f"The scheduler at {address} has gone. Run this again to go on."
    with client:
        stop, open_tasks = distributed.Event(f"multiproto-{uuid.uuid4().hex}", client), dict[Any, Entry]()
        finished = distributed.as_completed(loop=client.loop)

        def submit(work: Callable[..., Steps[Any]], *arguments: Any, priority: int) -> Any:
            key = f"{work.__name__}-{uuid.uuid4().hex}"
            return client.submit(
                _task, work, __version__, stop.name, job, *arguments, key=key, priority=priority
            )

        def follow(future: Any, entry: Entry) -> None:
            open_tasks[future] = entry
            finished.add(future)

        try:
            while not (workers := len(client.nthreads())):
                time.sleep(POLL_S)
                yield Progress("Waiting for a worker")
            for left, entry in zip(range(len(entries), 0, -1), entries, strict=True):
                # Bands overlap, so splitting pays only once there are too few slides to go round.
                most_bands = 2 * workers if workers > 1 and left < 2 * workers else 1
                follow(submit(begin, entry, most_bands, BAND_BLOCKS, priority=0), entry)
            while open_tasks:
                if not finished.has_ready():
                    time.sleep(POLL_S)
                    if client.status not in ("running", "connecting"):
                        raise ClusterError(gone)
                    yield Progress("")
                    continue
                entry = open_tasks.pop(future := next(finished))
                try:
                    result = future.result()
                except Exception as error:
                    if future.cancelled():
                        raise ClusterError(gone) from error
                    if ends_the_run(error):
                        raise
                    result = failed(entry, error)
                if isinstance(result, Plan):
                    bands = [submit(label_band, result, rows, priority=1) for rows in result.bands]
                    follow(submit(join_bands, result, *bands, priority=2), entry)
                else:
                    yield result
        finally:
            if open_tasks and client.status == "running":
                with suppress(OSError):
                    stop.set()
                    client.cancel(list(open_tasks))


def _task(work: Callable[..., Steps[Any]], version: str, stop_name: str, job: Job, *arguments: Any) -> Any:
    import distributed

    if version != __version__:
        raise ClusterError(f"A worker has napari-multiproto {__version__}, not {version}. Install the same.")
    if not job.model_file.exists():
        raise ClusterError(f"A worker can't see {job.folder}. Choose a folder that all machines share.")
    stop, listened = distributed.Event(stop_name), 0.0

    def listen(_: Progress) -> None:
        """dask can't interrupt a task that has started."""
        nonlocal listened
        if time.monotonic() > listened + LISTEN_S:
            listened = time.monotonic()
            if stop.is_set():
                raise ClusterError("The run was stopped.")

    with _slides_at_once:
        with _gpu_lock:
            job = replace(job, device=own_device(job.device))
        return drain(work(job, *arguments), listen)


@cache
def own_device(name: str) -> str:
    """Workers that see the same GPUs take one each, by the first numbered lock that is free there."""
    import torch

    if name.lower() not in ("auto", "cuda") or (gpus := torch.cuda.device_count()) < 2:
        return name
    for number in count():
        lock = FileLock(
            Path(tempfile.gettempdir(), f"multiproto-{getuser()}-gpu-{number}.lock"), thread_local=False
        )
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    _held.append(lock)
    return f"cuda:{number % gpus}"
