"""Brushes, saves, embeds and exports without end, in children that are killed at random moments.

Forking after the imports makes each of a hundred kills cheap. A line of JSON reports each one.
"""

import gc
import importlib
import itertools
import json
import os
import random
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile

import napari_multiproto as mp
from napari_multiproto.embedding.embedder import load_embedder
from napari_multiproto.export.folder import records_in, stamp_of
from napari_multiproto.gui.document import Document, open_work
from napari_multiproto.progress import drain


def export(work, model):
    for turn in itertools.count(random.randrange(4)):
        if turn % 4 == 0:
            shutil.rmtree(work / "cache/embeddings", ignore_errors=True)
        mp.predict(
            model, work / "slide.tif", work / "out", unsure=turn % 2 / 2, output=mp.Output(["ome-zarr"])
        )


def brush(work, model, told):
    document = Document(drain(open_work(work / "slide.tif")))
    threading.Thread(target=export, args=(work, model), daemon=True).start()
    if not document.project.classes:
        document.edit(document.project.with_class())
    for number in itertools.count(len(document.project.slides[0].marks)):
        document.edit(
            document.project.with_marks(document.slide, mp.Mark.stroke(1, [(number, 5), (number, 90)], 0.4))
        )
        os.write(told, b".")  # the stroke is finished
        time.sleep(random.random() * 0.03)


def inspect(work):
    marks = drain(open_work(work / "slide.tif")).project.slides[0].marks
    assert [each.geometry.coords[0][0] for each in marks] == list(range(len(marks)))
    for path in (work / "out").glob("*.json"):
        json.loads(path.read_text())
    for name, record in records_in(work / "out"):
        assert name == "slide"
        assert all(
            stamp_of(work / "out" / (name + each)) in (None, stamp) for each, stamp in record["files"].items()
        )
    assert not (work / "out/changed").exists()
    return len(marks)


def in_child(task, lifetime=None):
    """What it wrote."""
    heard, told = os.pipe()
    if not (child := os.fork()):
        try:
            task(told)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.close(told)
    if lifetime is not None:
        time.sleep(lifetime)
        os.kill(child, signal.SIGKILL)
    with os.fdopen(heard, "rb") as pipe:
        written = pipe.read()
    os.waitpid(child, 0)
    return written


def one_round(work, model):
    mp.predict(model, work / "slide.tif", work / "first", output=mp.Output(["ome-zarr"]))
    return " ".join(sys.modules).encode()


def main(work, kills):
    model, kept, rng = mp.Model.load(work / "model.mproto"), 0, random.Random(0)
    with load_embedder("fast", "cpu").running():
        pass
    # A child lists what a whole round imports, since threads that ran here would be missing after a fork.
    for name in in_child(lambda told: os.write(told, one_round(work, model))).decode().split():
        with suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()
    for _ in range(kills):
        finished = kept + len(in_child(lambda told: brush(work, model, told), rng.uniform(0.01, 0.5)))
        kept = int(in_child(lambda told: os.write(told, b"%d" % inspect(work))))
        print(
            json.dumps({"finished": finished, "kept": kept, "exported": (work / "out/slide.json").exists()})
        )
        sys.stdout.flush()
    np.save(work / "after.npy", tifffile.imread(mp.predict(model, work / "slide.tif", work / "out").mask))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
