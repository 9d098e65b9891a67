import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_multiproto as mp
from napari_multiproto.autosave import ProjectFile
from napari_multiproto.embedding.embedder import Embedder
from napari_multiproto.errors import EmbedderError, StorageError
from napari_multiproto.gui.document import Document, Opened
from napari_multiproto.project_file import project_bytes
from napari_multiproto.settings import MAX_FILE_BYTES, autosave_folder

from .helpers import write_pyramid

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, kill and resource limits")


@posix
def test_a_hundred_kills_lose_no_stroke_and_leave_no_half_file(tmp_path, model, slide, cold_cache):
    path = write_pyramid(
        tmp_path / "slide.tif", tifffile.imread(slide.path)[600:1100, 900:1700], 0.8, compression="jpeg"
    )
    model.save(tmp_path / "model.mproto")
    done = subprocess.run(
        [sys.executable, "-m", "tests.victim", tmp_path, "100"], capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    kills = [json.loads(each) for each in done.stdout.splitlines()]
    assert len(kills) == 100
    assert all(0 <= each["kept"] - each["finished"] <= 1 for each in kills)
    assert kills[-1]["kept"] > 200
    assert kills[-1]["exported"]
    for each in cold_cache.glob("embeddings/*/*"):
        each.unlink()
    assert np.array_equal(
        np.load(tmp_path / "after.npy"), tifffile.imread(mp.predict(model, path, tmp_path / "fresh").mask)
    )


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["stroke", "stroke", "class", "remove", "undo", "redo", "save"]), max_size=14)
)
def test_any_edits_can_be_undone_and_outlive_a_crash(tmp_path_factory, slide, actions):
    file, start = (
        ProjectFile(path := tmp_path_factory.mktemp("undo") / "a.mproject"),
        mp.Project().with_slide(slide).with_class(),
    )
    file.save(start)
    document, history, at = Document(Opened(slide, start, file)), [start], 0
    document.save = lambda: file.note(document.project)  # the saving thread never gets its turn
    for number, action in enumerate(actions):
        project = document.project
        if action == "save":
            file.save(project, file.note(project))
        elif action in ("undo", "redo"):
            getattr(document, action)()
            at = int(np.clip(at + (1 if action == "redo" else -1), 0, len(history) - 1))
        else:
            if action == "stroke":
                project = project.with_marks(
                    slide, mp.Mark.stroke(project.classes[-1].id, [(number, 7)], 5.0)
                )
            elif action == "remove" and len(project.classes) > 1:
                project = project.without_class(project.classes[0].id)
            else:
                project = project.with_class()
            document.edit(project)
            history[at + 1 :], at = [project], at + 1
        assert document.project == history[at]
        assert project_bytes(mp.load_project(path), path) == project_bytes(history[at], path)


def test_recovered_edits_are_saved_once_and_a_torn_one_is_dropped(tmp_path, project, slide, model):
    (crashed := ProjectFile(path := tmp_path / "a.mproject")).save(project)
    crashed.note(based := project.with_model(model))
    crashed.note(based.with_class("kept"))
    crashed.note(based.with_class("torn"))
    (journal,) = autosave_folder().glob("*.journal")
    journal.write_bytes(journal.read_bytes()[:-9])
    recovered = (file := ProjectFile(path)).load()
    assert (file.is_recovered, recovered.classes[-1].name, recovered.base.digest) == (
        True,
        "kept",
        model.digest,
    )
    file.save(project)  # undone, back to the very bytes that the journal starts from
    assert mp.load_project(path).base is None
    assert not list(autosave_folder().glob("*.journal"))


@posix
def test_a_full_disk_leaves_the_earlier_results(tmp_path, model, slide):
    mp.predict(model, slide, out := tmp_path / "out")
    model.save(tmp_path / "a.mproto")
    before = {each: each.read_bytes() for each in out.glob("synthetic*")}
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))\n"
        "from napari_multiproto.cli import main; main()"
    )
    arguments = "predict", tmp_path / "a.mproto", slide.path, "--no-unsure", "-o", out
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Free some space" in done.stderr
    assert {each: each.read_bytes() for each in out.glob("synthetic*")} == before
    assert not list(out.glob(".*.part"))


def test_a_gpu_out_of_memory_is_a_message_and_the_next_try_works(project, monkeypatch, cold_cache):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    with monkeypatch.context() as patch, pytest.raises(EmbedderError, match="device cpu"):
        patch.setattr(Embedder, "embed", exhausted)
        mp.fit(project)
    assert len(mp.fit(project).classes) == 4


def test_oversized_and_incomplete_models_are_refused(tmp_path, model):
    (path := tmp_path / "a.mproto").touch()
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(StorageError, match="limit"):
        mp.Model.load(path)
    replace(model, profiles={"a": {"prototypes.class_ids": np.ones(3, np.uint8)}}).save(path)
    with pytest.raises(StorageError, match="damaged"):
        mp.Model.load(path)


def test_adapting_never_replaces_its_model(tmp_path, multiproto, model, slide, strokes_path):
    model.save(path := tmp_path / "a.mproto")
    status, output = multiproto("adapt", path, slide.path, strokes_path, "-o", path)
    assert (status, "another name" in output, mp.Model.load(path).digest) == (1, True, model.digest)
