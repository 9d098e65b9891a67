import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import napari_multiproto as mp
from napari_multiproto.autosave import ProjectFile, project_path_for
from napari_multiproto.errors import AnnotationError, EmbedderError, SlideError, StorageError

from .helpers import clicked, exported_labels, recalls, write_pyramid

STORED = Path(__file__).parent / "stored"


def test_a_project_comes_back_exactly(tmp_path, project, slide):
    marks = (
        mp.Mark.stroke(1, [(1.234, 5.678), (900.1, 700.2)], 3.3),
        mp.Mark.stroke(mp.ERASER, [(500, 400)], 9),
    )
    saved = (
        project.with_marks(slide, *marks)
        .with_settings(k=5)
        .with_class_changed(2, name="腫瘍 <b>", background=True)
    )
    mp.save_project(saved, path := tmp_path / "a.mproject")
    loaded = mp.load_project(path)
    assert (loaded.classes, loaded.settings) == (saved.classes, saved.settings)
    for before, after in zip(saved.slides[0].marks, loaded.slides[0].marks, strict=True):
        assert (before.class_id, before.radius, before.geometry) == (
            after.class_id,
            after.radius,
            after.geometry,
        )


def test_a_project_moves_with_its_folder_and_notices_a_replaced_slide(tmp_path, slide, strokes_path):
    (old := tmp_path / "old").mkdir()
    copy = mp.open_slide(shutil.copy(slide.path, old))
    mp.save_project(mp.Project().with_annotations(copy, strokes_path), old / "a.mproject")
    entry = mp.load_project(old.rename(tmp_path / "new") / "a.mproject").slides[0]
    assert entry.open().fingerprint == slide.fingerprint
    write_pyramid(entry.path, tifffile.imread(slide.path)[::-1])
    with pytest.raises(SlideError, match="no longer the slide"):
        entry.open()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-20], "damaged"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "newer"),
        (lambda text: text.replace('"class_id":1', '"class_id":77'), "no class"),
        (lambda text: text.replace("Polygon", "Blob"), "shape"),
        (lambda text: text.replace('"k": 3', '"k": 0'), "damaged"),
    ],
)
def test_a_spoilt_project_is_refused(tmp_path, project, spoil, message):
    mp.save_project(project, path := tmp_path / "a.mproject")
    path.write_text(spoil(path.read_text()))
    with pytest.raises(StorageError, match=message):
        mp.load_project(path)


def test_a_failed_save_leaves_the_last_one(tmp_path, project, monkeypatch):
    mp.save_project(project, path := tmp_path / "a.mproject")
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    with pytest.raises(StorageError, match="No space left"):
        mp.save_project(project.without_class(1), path)
    assert len(mp.load_project(path).classes) == 4
    assert list(tmp_path.iterdir()) == [path]


def test_two_windows_never_overwrite_each_other(project, slide):
    first, second = ProjectFile(project_path_for(slide)), ProjectFile(project_path_for(slide))
    first.save(project.with_class("first"))
    second.save(project.with_class("second"))
    assert [mp.load_project(each.path).classes[-1].name for each in (first, second)] == ["first", "second"]


def test_a_slide_finds_its_named_project_or_says_where_it_was(tmp_path, project, slide, caplog):
    ProjectFile(named := tmp_path / "mine.mproject").save(project)
    assert project_path_for(slide) == named
    named.unlink()
    assert project_path_for(slide) != named
    assert str(named) in caplog.text


def test_class_names_are_distinct_and_limited(project):
    with pytest.raises(AnnotationError, match="already a class"):
        project.with_class(" TUMOUR ")
    for _ in range(60):
        project = project.with_class()
    assert len({each.color for each in project.classes}) == 64
    with pytest.raises(AnnotationError, match="at most 64"):
        project.with_class()


def test_a_model_comes_back_exactly_and_names_no_slide(tmp_path, model, slide):
    model.save(path := tmp_path / "a.mproto")
    loaded = mp.Model.load(path)
    assert (loaded.digest, loaded.classes, loaded.settings) == (model.digest, model.classes, model.settings)
    assert slide.path.stem.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:999], lambda data: data[:-9] + b"123456789", lambda _: b""]
)
def test_a_spoilt_model_is_refused(tmp_path, model, spoil):
    model.save(path := tmp_path / "a.mproto")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(StorageError, match=r"truncated|checksum"):
        mp.Model.load(path)


def test_a_model_is_refused_with_other_weights(tmp_path, model, slide):
    with pytest.raises(EmbedderError, match="other weights"):
        mp.predict(mp.Model(model.classes, model.settings, "0" * 64, model.profiles), slide, tmp_path)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.mproto")), ids=lambda path: path.name)
def test_models_of_every_format_version_still_classify(tmp_path, path, slide, truth):
    labels = exported_labels(mp.predict(mp.Model.load(path), slide, tmp_path).record, truth.shape)
    assert np.mean(recalls(labels, truth)) > 0.85


@pytest.mark.parametrize("path", sorted(STORED.glob("*.mproject")), ids=lambda path: path.name)
def test_projects_of_every_format_version_still_open(path):
    project, stored = mp.load_project(path), json.loads(path.read_text())
    assert [each.name for each in project.marked_classes()] == [each["name"] for each in stored["classes"]]
    assert len(project.slides[0].marks) == len(stored["slides"][0]["marks"])
    assert project.slides[0].open().shape == (2048, 2816)


def test_a_stored_project_keeps_its_model_scanner_patch_and_region():
    project = mp.load_project(STORED / "v2.mproject")
    assert (project.patch_count("Lab 2"), project.slides[0].measured[0].area) == (1, 480_000)
    assert mp.fit(project).scanners == ("Unknown scanner", "Lab 2")


@pytest.mark.parametrize("path", sorted(STORED.glob("*.mproto")), ids=lambda path: path.name)
def test_models_of_every_format_version_can_be_adapted(tmp_path, path, other):
    adapted = mp.adapt(mp.Model.load(path), clicked(mp.Project(), other, "Tumour", "Stroma"))
    labels = exported_labels(mp.predict(adapted, other.slide, tmp_path).record, other.truth.shape)
    assert np.mean(recalls(labels, other.truth)) > 0.8


def test_settings_of_format_2_keep_their_meaning(tmp_path):
    text = (STORED / "v1.mproject").read_text().replace('"fast"', '"accurate"')
    (tmp_path / "a.mproject").write_text(text)
    assert mp.load_project(tmp_path / "a.mproject").settings == mp.Settings(embedder="fast@0.5")
    assert not mp.Model.load(STORED / "v2-two-scanners.mproto").settings.icc
    assert mp.Model.load(STORED / "v3.mproto").settings.icc
