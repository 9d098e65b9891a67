"""The slide list and the side docks, worked with the mouse."""

import shutil

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog, QMenu, QMessageBox

import napari_multiproto as mp
from napari_multiproto.gui.brush import Tool
from napari_multiproto.gui.launch import ADAPT, REVIEW, TRAIN, open_dock
from napari_multiproto.settings import UNSURE_ID

from .driver import LEFT, pause, wait_until
from .helpers import TRUTH_NAMES, deep_point


def choose_file(monkeypatch, path):
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path)], ""))


def worst_recall(user, truth):
    labels, cells = user.scene.overlay.cells.labels[:51, :70], truth[20::40, 20::40]
    return min(
        (labels[cells == TRUTH_NAMES.index(each.name)] == each.id).mean() for each in user.project.classes
    )


def choose_slide(user, row):
    slides = user.dock.slide.list
    QTest.mouseClick(slides.viewport(), LEFT, pos=slides.visualItemRect(slides.item(row)).center())
    user.wait()


@pytest.fixture
def adapting(user, tmp_path, model, other, monkeypatch):
    model.save(path := tmp_path / "a.mproto")
    user.open(other.slide.path)
    user.click(user.dock.classify.adapt)
    dock = open_dock(user.viewer, ADAPT)
    pause(0.1)
    choose_file(monkeypatch, path)
    user.click(dock.use_model)
    user.wait()
    return dock


def test_adapting_by_clicks(user, adapting, other, model, tmp_path):
    assert "looks unlike" in adapting.state.text()
    before = user.scene.overlay.cells.labels.copy()
    assert worst_recall(user, other.truth) < 0.5
    for key, name in (("4", "Tumour"), ("3", "Stroma"), ("3", "Fat")):
        user.press(key)
        user.drag(deep_point(other.truth, name))
    x, y = deep_point(other.truth, "Fat")
    user.drag((x + 25, y))  # inside the frame of the wrong one, which takes it back
    user.drag((x, y), (x + 200, y))  # pans
    user.wait()
    assert [mark.class_id for mark in user.marks] == [4, 3]
    assert worst_recall(user, other.truth) > 0.8

    user.click(adapting.compare)
    wait_until(lambda: "has changed class" in adapting.comparison.summary.text())
    assert adapting.comparison.before.pixmap().toImage() != adapting.comparison.after.pixmap().toImage()
    user.controller.files.save_model(tmp_path / "b.mproto")
    user.wait()
    assert (
        mp.Model.load(tmp_path / "b.mproto").digest == mp.adapt(model, user.project.with_model(None)).digest
    )

    user.click(adapting.new_only)
    user.wait()
    assert set(np.unique(user.scene.overlay.cells.labels)) <= {0, 3, 4, UNSURE_ID}
    user.click(adapting.reset)
    user.wait()
    assert np.array_equal(user.scene.overlay.cells.labels, before)
    user.controller.undo()
    assert (len(user.marks), user.problem) == (2, "")


def test_the_gallery_confirms_corrects_and_jumps(user, adapting):
    gallery = adapting.suggestions
    first, top = list(gallery.patches), gallery.y()
    user.click(gallery.confirm_buttons[0])
    QTest.keyClick(gallery, Qt.Key.Key_Return)
    QTest.keyClick(gallery, "1")
    user.click(gallery.cards[3].findChildren(type(gallery.confirm_buttons[0]))[1])
    gallery.findChildren(QMenu)[-1].actions()[1].trigger()
    assert [mark.class_id for mark in user.marks] == [first[0].class_id, first[1].class_id, 1, 2]
    user.click(gallery.cards[7].picture)
    middle = user.on_screen(first[7].x, first[7].y)
    assert (middle.x(), middle.y()) == pytest.approx(
        (user.canvas.width() / 2, user.canvas.height() / 2), abs=2
    )
    user.wait()
    assert (gallery.patches, gallery.y()) == (first, top)
    for _ in first[4:]:
        QTest.keyClick(gallery, Qt.Key.Key_Return)
    user.wait()
    assert len(user.marks) == len(first)
    assert not {(each.x, each.y) for each in first} & {(each.x, each.y) for each in gallery.patches}


def test_the_slide_list_adds_switches_relinks_and_removes(user, tmp_path, project, slide, other, monkeypatch):
    (folder := tmp_path / "old").mkdir()
    first = mp.open_slide(shutil.copy(slide.path, folder))
    mp.save_project(project.with_slide(first), path := tmp_path / "a.mproject")
    user.open(path)
    choose_file(monkeypatch, shutil.copy(other.slide.path, folder))
    user.click(user.dock.slide.add_button)
    user.wait()
    assert user.dock.slide.scanner.text() == "Simulated scanner B"
    assert "looks unlike" in user.dock.classify.hint.text()
    user.type_into(user.dock.slide.scanner, "Lab 2")
    user.press("4")
    user.drag(deep_point(other.truth, "Tumour"))
    choose_slide(user, 0)
    assert (user.scene.image.name, user.project.scanners) == ("synthetic", ("Unknown scanner", "Lab 2"))
    assert user.scene.overlay.is_complete

    user.viewer.layers.clear()
    choose_file(monkeypatch, folder.rename(tmp_path / "new") / first.path.name)
    user.open(path)
    assert "press Relink" in user.problem
    user.click(user.dock.slide.relink)
    user.wait()
    assert [(each.path.parent.name, len(each.marks)) for each in mp.load_project(path).slides] == [
        ("new", 8),
        ("new", 1),
    ]

    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    user.click(user.dock.slide.remove)
    user.wait()
    assert [each.scanner for each in user.project.slides] == ["Lab 2"]
    user.controller.undo()
    assert len(user.marks) == 8


def test_a_slide_takes_the_profile_that_it_looks_like(user, tmp_path, model, other):
    mp.adapt(model, mp.Project().with_annotations(other.slide, other.strokes), scanner="Lab 2").save(
        tmp_path / "a.mproto"
    )
    user.open(other.slide.path)
    user.controller.files.use_model(tmp_path / "a.mproto")
    user.wait()
    assert "“Lab 2”, whose profile is in use" in user.controller.session.live.verdict
    assert worst_recall(user, other.truth) > 0.8


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_reviewing(user, tmp_path, project, slide, truth, method):
    project = project.with_marks(slide, mp.Mark.stroke(4, [(1500, 1750)], 50)).with_class_changed(
        1, name="<b>Fat"
    )
    mp.save_project(project.with_settings(method=method), tmp_path / "a.mproject")
    user.open(tmp_path / "a.mproject")
    user.wait()
    dock = open_dock(user.viewer, REVIEW)
    pause(0.2)
    user.click(dock.areas.tool_button)
    x, y = deep_point(truth, "Fat")
    user.drag((x - 100, y - 100), (x + 100, y - 100), (x + 100, y + 100), (x - 100, y + 100))
    wait_until(lambda: len(dock.areas.areas) == 2)
    assert dock.areas.areas[1][0].area_mm2 == pytest.approx(0.16**2, rel=0.1)
    assert "&lt;b&gt;Fat" in dock.areas.table.text()

    dock.unsure.setValue(dock.unsure.maximum())
    user.wait()
    assert (user.scene.overlay.cells.labels == UNSURE_ID).any()
    dock.unsure.setValue(0)
    wait_until(lambda: dock.unsure_area.text() == "Unsure is off.")
    user.wait()
    assert not (user.scene.overlay.cells.labels == UNSURE_ID).any()

    user.press("I")
    user.drag((x, y))
    wait_until(lambda: dock.why.nearest.cards)
    assert dock.why.table.text().index("Fat") < dock.why.table.text().index("Stroma")
    user.click(dock.confidence)
    user.click(dock.next_spot)
    confidence, (x, y) = user.viewer.layers["Confidence"].data, user.scene.pointer
    assert confidence[int(y // 40), int(x // 40)] < np.median(confidence[confidence > 0])

    dock.tabs.setCurrentIndex(3)
    wait_until(lambda: "Balanced accuracy" in dock.accuracy.headline.text())
    dock.tabs.setCurrentIndex(2)
    wait_until(lambda: "to check" in dock.supports.class_choice.itemText(3))
    dock.supports.class_choice.activated.emit(3)
    wait_until(lambda: dock.supports.groups[0].patches[0].class_id == 4)
    user.click(dock.supports.gallery.cards[0].findChild(type(dock.next_spot)))
    dock.supports.findChildren(QMenu)[-1].actions()[1].trigger()
    assert user.controller.session.document.painting.class_at(1500, 1750) == 0
    assert user.problem == ""


def test_the_side_docks_close_with_the_main_one(user):
    for name in (ADAPT, REVIEW):
        open_dock(user.viewer, name)
    pause(0.1)
    user.viewer.window.remove_dock_widget(user.dock)
    assert not user.viewer.window.dock_widgets
    assert open_dock(user.viewer, REVIEW).controller is open_dock(user.viewer).controller


def test_training_in_the_background_and_using_the_result(user, tmp_path, slide, truth, monkeypatch):
    project = mp.Project().with_class("Tumour").with_class("Stroma")
    marks = [mp.Mark.stroke(each.id, [deep_point(truth, each.name)], 90) for each in project.classes]
    mp.save_project(project.with_marks(slide, *marks), tmp_path / "a.mproject")
    user.open(tmp_path / "a.mproject")
    user.click(user.dock.classify.train)
    dock = open_dock(user.viewer, TRAIN)
    dock.episodes.setValue(8)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "mine"))
    user.click(dock.start_button)
    user.drag((1000, 1000), (1100, 1000))
    assert (len(user.marks), user.controller.training.busy) == (3, True)
    wait_until(lambda: not user.controller.training.busy)
    assert not dock.plot.pixmap().isNull()
    user.click(dock.use_button)
    user.wait()
    assert (user.dock.classify.embedder.currentText(), user.scene.overlay.is_complete) == ("mine", True)


def test_a_restricted_encoder_is_not_chosen_until_its_licence_was_seen(user, slide, monkeypatch):
    user.open(slide.path)
    asked, choice = [], user.dock.classify.embedder
    monkeypatch.setattr(
        QMessageBox, "question", lambda *texts: asked.extend(texts) or QMessageBox.StandardButton.No
    )
    choice.activated.emit(choice.findData("phikon"))
    assert "Owkin non-commercial" in asked[2]
    assert (user.project.settings.embedder, choice.currentText()) == ("fast", "fast")


def test_clicking_patches_ends_when_its_dock_is_left(user, adapting):
    assert user.controller.tool is Tool.PATCH
    user.dock.parent().raise_()
    pause(0.1)
    assert user.controller.tool is Tool.BRUSH
    user.click(user.dock.classify.adapt)
    pause(0.1)
    user.viewer.close()
