"""A training run, from labelled patches to an embedder's folder."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from ..documents import damaged
from ..embedding.device import Device, choose_device
from ..embedding.sources import find_source
from ..errors import StorageError
from ..files import check_writable, replacing
from ..progress import Progress, Steps
from .episodes import check, checking_rows
from .learner import Learner
from .patch_set import PatchSet
from .recipes import Recipe
from .record import CHECKPOINT_NAME, Record, finished_record, parse_record, recipe_fields, write_record

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_S = 15
LOCK_NAME = ".training.lock"


def train(reading: Steps[PatchSet], folder: Path, recipe: Recipe, device_name: str) -> Steps[Record]:
    """A run that was cut short goes on from its checkpoint. Under torchrun, the first process writes."""
    rank, process_count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    check_writable(folder)
    finished, device = finished_record(folder), _own_device(device_name, process_count)
    yield Progress("Loading the backbone (downloaded on first use)")
    source, patches = find_source(recipe.backbone), (yield from reading)
    held_out = patches.held_out_slides()
    record = Record(
        recipe=recipe_fields(recipe),
        backbone_sha256=source.sha256,
        patches_sha256=patches.digest,
        processes=process_count,
        patches=dict(zip(patches.class_names, np.bincount(patches.classes).tolist(), strict=True)),
        training_slides=sorted({*patches.slides.tolist()} - {*held_out, ""}),
        held_out_slides=held_out,
    )
    if finished:
        return _same_run(
            finished, record, f"{folder} already holds an embedder, which projects may be using."
        )
    if not held_out and not rank:
        log.warning(
            "No slide can be held out, so all %d episodes are run, with no early stopping.", recipe.episodes
        )
    learner = Learner(source, patches, recipe, device)
    with _alone_in(folder, rank):
        record = _resumed(learner, record, folder)
        with _joined(device, process_count):
            saved_at = time.monotonic()
            for progress in _episodes(learner, record, rank, process_count):
                if not rank and (
                    record.phase == "done" or time.monotonic() > saved_at + CHECKPOINT_INTERVAL_S
                ):
                    _save(learner, record, folder)
                    saved_at = time.monotonic()
                yield progress
        if not rank:
            write_record(record, folder)
            learner.bundle().save(folder)
            (folder / CHECKPOINT_NAME).unlink()
    return record


def _episodes(learner: Learner, record: Record, rank: int, process_count: int) -> Iterator[Progress]:
    """Between any two steps, the learner and the record make a whole checkpoint."""
    recipe, patches = learner.recipe, learner.patches
    held_out = np.isin(patches.slides, record.held_out_slides)
    supports, queries = checking_rows(patches, held_out)
    checked = np.concatenate([supports, queries])

    def is_stalled(done: int) -> bool:
        score = check(learner.embed(patches.pixels[checked]), patches.classes[checked], len(supports), recipe)
        if process_count > 1:  # rounding must not let the processes decide differently
            torch.distributed.broadcast_object_list(shared := [score])
            (score,) = shared
        if score.accuracy > max((accuracy for *_, accuracy in record.checks[1:]), default=-1):
            record.best_episode = done
            learner.keep_as_best()
        record.checks.append((done, *score))
        return done - record.best_episode >= recipe.patience * recipe.check_every

    if held_out.any() and not record.checks:
        is_stalled(0)
    while record.phase != "done":
        is_searching, done = record.phase == "searching", len(record.episodes) + 1
        record.episodes.append(learner.step(done, ~(held_out & is_searching), rank, process_count))
        is_last = done >= (recipe.episodes if is_searching else record.last_episode)
        if is_searching and held_out.any() and (is_last or done % recipe.check_every == 0):
            if is_stalled(done) or is_last:
                learner.return_to_best()
                record.last_episode = done + max(record.best_episode, recipe.episodes // 2)
                record.phase = "finishing" if recipe.finish_on_all else "done"
        elif is_last:
            record.phase = "done"
        yield (
            Progress("Training", done, recipe.episodes)
            if is_searching
            else Progress("Finishing on all slides", done, record.last_episode)
        )


def _own_device(name: str, process_count: int) -> Device:
    if process_count > 1 and (device := choose_device(name)).torch_device.type == "cuda":
        torch.cuda.set_device((device := choose_device(f"cuda:{os.environ['LOCAL_RANK']}")).torch_device)
        return device
    return choose_device(name)


@contextmanager
def _joined(device: Device, process_count: int) -> Iterator[None]:
    if process_count > 1:
        torch.distributed.init_process_group("gloo" if device.is_cpu else "nccl")
    try:
        yield
    finally:
        if process_count > 1:
            torch.distributed.destroy_process_group()


@contextmanager
def _alone_in(folder: Path, rank: int) -> Iterator[None]:
    lock = FileLock(folder / LOCK_NAME, timeout=0, thread_local=False)
    try:
        if not rank:
            lock.acquire()
    except Timeout:
        raise StorageError(
            f"Another run is training into {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _same_run(earlier: Record, wanted: Record, problem: str) -> Record:
    if not earlier.is_same_run(wanted):
        raise StorageError(f"{problem} Choose another folder.")
    return earlier


def _resumed(learner: Learner, record: Record, folder: Path) -> Record:
    if not (path := folder / CHECKPOINT_NAME).exists():
        return record
    try:
        with safe_open(path, "pt") as file:
            earlier = parse_record(file.metadata()["record"], path)
        record = _same_run(
            earlier, record, f"{folder} holds an unfinished run with other patches or settings."
        )
        learner.load(safetensors.torch.load_file(path))
    except (SafetensorError, KeyError, TypeError) as error:
        raise damaged(path, "checkpoint", error) from error
    return record


def _save(learner: Learner, record: Record, folder: Path) -> None:
    with replacing(folder / CHECKPOINT_NAME) as scratch:
        scratch.write_bytes(safetensors.torch.save(learner.state(), {"record": record.model_dump_json()}))
    write_record(record, folder)
