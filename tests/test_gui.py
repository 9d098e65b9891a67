import shutil
import subprocess
import sys

import numpy as np
import pytest
import shapely
import tifffile
from napari.layers import Labels
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QColorDialog, QFileDialog

import napari_multiproto as mp
from napari_multiproto.autosave import project_path_for
from napari_multiproto.errors import EmbedderError, StorageError
from napari_multiproto.gui.launch import open_dock
from napari_multiproto.settings import UNSURE_ID

from .driver import pause, wait_until
from .helpers import TRUTH_NAMES, deep_point, write_pyramid

CONTROL = Qt.KeyboardModifier.ControlModifier


def stroke_across(user, truth, name, length=90):
    x, y = deep_point(truth, name)
    user.drag((x - length, y), (x, y + 20), (x + length, y))


def shown(user):
    return user.scene.overlay.layer.data.copy()


def hint(user):
    return " ".join(step.hint.text() for step in user.dock.steps).strip()


@pytest.fixture
def marked(user, tmp_path, project):
    mp.save_project(project, tmp_path / "a.mproject")
    user.open(tmp_path / "a.mproject")
    user.wait()
    return user


def test_the_whole_loop_with_the_mouse(
    user, cold_cache, tmp_path, slide_path, truth, monkeypatch, multiproto
):
    assert "Open a slide" in hint(user)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(slide_path), ""))
    user.click(user.dock.slide.open_button)
    wait_until(lambda: user.controller.session)
    assert user.viewer.canvas.overlays.scale_bar.visible
    assert {str(unit) for layer in user.viewer.layers for unit in layer.units} == {"micrometer"}
    assert "Add and name" in hint(user)
    for name in TRUTH_NAMES[1:]:
        user.add_class(name)
    cells = truth[20::40, 20::40]

    def recall(value):
        return (shown(user)[:51, :70][cells == value] == value).mean()

    for value, name in enumerate(TRUTH_NAMES[1:], 1):
        assert value > 2 or name in hint(user)
        assert recall(value) == 0
        user.press(str(value))
        stroke_across(user, truth, name)
        user.wait()
        assert recall(value) > 0.7 if value > 1 else not shown(user).any()
    assert all(isinstance(layer, Labels) for layer in user.viewer.layers[1:])
    assert user.controller.session.live.workspace.device_in_use in user.dock.status.activity.text()

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "gui"))
    user.click(user.dock.export.export)
    user.wait()
    assert "Wrote synthetic.mask.tif" in user.dock.status.note.text()
    autosaved = user.controller.session.document.file.path
    assert multiproto("predict", autosaved, "-o", tmp_path / "cli")[0] == 0
    mp.predict_project(mp.load_project(autosaved), tmp_path / "api")
    for interface in ("gui", "cli", "api"):
        assert np.array_equal(tifffile.imread(tmp_path / interface / "synthetic.mask.tif"), shown(user))


@pytest.mark.parametrize("zoom", [0.05, 0.3, 4, 20])
def test_the_brush_lands_under_the_cursor_at_any_zoom(marked, zoom):
    marked.look_at(1400, 1000, zoom)
    start, end = (1400 - 40 / zoom, 1000), (1400 + 40 / zoom, 1000 + 20 / zoom)
    marked.drag(start, end)
    mark = marked.marks[-1]
    assert np.abs(np.array(mark.geometry.coords) - (start, end)).max() * zoom <= 1.5
    assert 2 * mark.radius == pytest.approx(max(16 / zoom, 1.5), rel=0.02)


def test_slide_overlay_and_strokes_line_up_on_screen(user, tmp_path):
    """All three have an edge at x = 2560, on a slide whose levels were rounded."""
    pixels = np.full((2051, 3003, 3), 245, np.uint8)
    pixels[:, 2560:] = 150, 60, 140
    slide = mp.open_slide(write_pyramid(tmp_path / "edge.tif", pixels, 0.5))
    marks = mp.Mark(1, shapely.box(2560, 900, 2900, 1100)), mp.Mark(2, shapely.box(2700, 100, 2900, 200))
    mp.save_project(mp.Project().with_class().with_class().with_marks(slide, *marks), tmp_path / "a.mproject")
    user.open(tmp_path / "a.mproject")
    user.wait()
    for zoom in (0.2, 8):
        user.look_at(2560, 1000, zoom)
        edges = []
        for layer in user.viewer.layers:
            for each in user.viewer.layers:
                each.visible = each is layer
            pause(0.1)
            picture = user.viewer.screenshot(canvas_only=True, flash=False).astype(int)
            row, middle = picture[len(picture) // 2, :, 1], picture.shape[1] // 2
            steps = np.abs(np.diff(row[middle - 30 : middle + 30]))
            edges.append(np.average(np.arange(1, 60), weights=steps) - 30)
        assert np.abs(edges).max() <= 1.5


def test_eraser_undo_redo_and_keys(marked, truth):
    before, fat = shown(marked), deep_point(truth, "Fat")
    marked.press("4")
    stroke_across(marked, truth, "Fat")
    marked.wait()
    after = shown(marked)
    assert not np.array_equal(before, after)
    marked.hover((fat[0], fat[1] + 20))
    assert marked.viewer.canvas.overlays.text.text == "Tumour (brushed)"
    marked.press("z", CONTROL)
    marked.wait()
    assert np.array_equal(shown(marked), before)
    marked.hover(fat)
    assert marked.viewer.canvas.overlays.text.text == "Fat"
    marked.click(marked.dock.brush.redo)
    marked.wait()
    assert np.array_equal(shown(marked), after)
    marked.press("e")
    marked.press("]")
    stroke_across(marked, truth, "Fat")
    assert marked.scene.brush.layer.data[0][int(fat[1]) + 20, int(fat[0])] == 0
    marked.press("h")
    assert not marked.scene.overlay.layer.visible
    assert not marked.dock.classify.shown.isChecked()


def test_space_and_the_right_button_pan_without_painting(marked):
    count, centres = len(marked.marks), [marked.viewer.scene.camera.center]
    marked.drag((900, 900), (1200, 900), button=Qt.MouseButton.RightButton)
    centres.append(marked.viewer.scene.camera.center)
    QTest.keyPress(marked.canvas, Qt.Key.Key_Space)
    marked.drag((900, 900), (1200, 900), (1300, 900))
    QTest.keyRelease(marked.canvas, Qt.Key.Key_Space)
    assert centres[0][-1] > centres[1][-1] > marked.viewer.scene.camera.center[-1]
    assert len(marked.marks) == count
    marked.drag((900, 900))
    assert len(marked.marks) == count + 1


def test_editing_classes(marked, monkeypatch):
    rows, before = marked.dock.classes.rows, shown(marked)
    marked.type_into(rows[1].name, "tumour")
    assert "already a class" in marked.problem
    assert rows[1].name.text() == "Fat"
    marked.type_into(rows[1].name, "<b>Adipose")
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#ff0000"))
    marked.click(rows[1].swatch)
    rows[1].background.click()
    first = marked.project.classes[0]
    assert (first.name, first.color, first.background) == ("<b>Adipose", "#ff0000", True)
    assert marked.scene.overlay.layer.get_color(1).tolist() == [1, 0, 0, 1]
    marked.click(rows[1].remove)
    marked.wait()
    assert 1 not in shown(marked)
    marked.click(marked.dock.brush.undo)
    marked.wait()
    assert np.array_equal(shown(marked), before)


def test_live_off_waits_for_recompute(marked, truth):
    before = shown(marked)
    marked.dock.classify.live.click()
    stroke_across(marked, truth, "Tumour")
    marked.dock.classify.fields["tile_um"].value = 160
    marked.wait()
    assert np.array_equal(shown(marked), before)
    assert "Recompute" in hint(marked)
    marked.click(marked.dock.classify.recompute)
    marked.wait()
    assert not np.array_equal(shown(marked), before)
    assert marked.project.settings.tile_um == 160


def test_work_comes_back_even_when_the_slide_has_moved(user, tmp_path, slide_path, strokes_path):
    user.open(slide_path)
    user.controller.files.import_annotations(strokes_path)
    user.wait()
    user.drag((1400, 1000), (1500, 1000))
    user.wait()
    before = shown(user)
    user.viewer.layers.clear()
    user.open(shutil.copy(slide_path, tmp_path / "renamed.tif"))
    user.wait()
    assert len(user.marks) == 9
    assert np.array_equal(shown(user), before)


def test_a_missing_pixel_size_is_asked_for_and_remembered(user, tmp_path, slide_path, strokes_path):
    Image.fromarray(tifffile.imread(slide_path)).save(path := tmp_path / "a.jpg")
    user.open(path)
    user.controller.files.import_annotations(strokes_path)
    user.wait()
    assert "no pixel size" in hint(user)
    assert user.scene.overlay is None
    assert not user.viewer.canvas.overlays.scale_bar.visible
    for typed, message in (("big", "not a pixel size"), ("800", "not a plausible"), ("0,8", "")):
        user.type_into(user.dock.slide.pixel_size, typed)
        user.wait()
        assert message in user.problem
    assert set(np.unique(shown(user))) - {UNSURE_ID} == {0, 1, 2, 3, 4}
    user.viewer.layers.clear()
    user.open(path)
    assert user.scene.image.scale.tolist() == [0.8, 0.8]


def test_failures_are_messages_and_the_open_slide_stays(marked, tmp_path, slide_path, monkeypatch):
    (tmp_path / "notes.svs").write_text("hello")
    (tmp_path / "cut.tif").write_bytes(slide_path.read_bytes()[:500_000])
    for name, advice in (
        ("gone.svs", "Check the name"),
        ("notes.svs", "not a slide"),
        ("cut.tif", "truncated"),
    ):
        marked.open(tmp_path / name)
        assert advice in marked.problem

    def offline(*_):
        raise EmbedderError("Can't download the weights")

    monkeypatch.setattr("napari_multiproto.embedding.embedder.load_embedder", offline)
    marked.dock.classify.embedder.activated.emit(1)
    marked.wait()
    assert "Can't download" in marked.problem
    assert len(marked.marks) == 8


def test_too_few_classes_say_what_to_do(user, tmp_path, slide_path):
    user.open(slide_path)
    user.add_class("only")
    for advice in ("no strokes yet", "Brush a second class"):
        user.controller.files.export(tmp_path / "out")
        user.wait()
        assert advice in user.problem
        user.drag((900, 900))
    assert not (tmp_path / "out").exists()


def test_saving_under_new_names_from_the_dock(marked, tmp_path, monkeypatch, model):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "b"), ""))
    marked.click(marked.dock.export.save_model)
    marked.wait()
    assert mp.Model.load(tmp_path / "b.mproto").digest == model.digest
    marked.click(marked.dock.export.save_project)
    marked.drag((900, 900))
    marked.wait()
    marked.viewer.window.remove_dock_widget(marked.dock)
    marked.open_dock()
    marked.wait()
    assert (marked.controller.session.document.file.path.name, len(marked.marks)) == ("b.mproject", 9)
    assert len(mp.load_project(tmp_path / "a.mproject").slides[0].marks) == 8


def test_naparis_own_open_reports_failures_as_messages(user, tmp_path, monkeypatch):
    def offline(*_):
        raise OSError

    monkeypatch.setattr("napari_multiproto.gui.reader.show_error", (messages := []).append)
    monkeypatch.setattr("pooch.retrieve", offline)
    (tmp_path / "notes.svs").write_text("hello")
    user.viewer.open(tmp_path / "notes.svs", plugin="napari-multiproto")
    assert not user.viewer.layers
    user.viewer.open_sample("napari-multiproto", "skin")
    assert "not a slide" in messages[0]
    assert "Check the connection" in messages[1]
    assert user.viewer.layers[0].name == "synthetic"


def test_a_failing_autosave_is_shown_and_loses_nothing(marked, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
        marked.drag((900, 900))
        wait_until(lambda: "NOT SAVED" in marked.problem)
        marked.viewer.layers.clear()
    marked.open(tmp_path / "a.mproject")
    marked.controller.session.document.flush()
    assert len(mp.load_project(tmp_path / "a.mproject").slides[0].marks) == 9


@pytest.mark.parametrize("action", ["cancel", "close dock", "close viewer", 0, 1, 2])
def test_interrupting_a_job_is_safe(marked, cold_cache, tmp_path, action):
    marked.drag((900, 900))
    marked.dock.classify.embedder.activated.emit(1)
    wait_until(lambda: marked.dock.status.cancel.isEnabled())
    if action == "cancel":
        marked.click(marked.dock.status.cancel)
        assert "Recompute" in hint(marked)
    elif action == "close dock":
        marked.viewer.window.remove_dock_widget(marked.dock)
    elif action == "close viewer":
        marked.viewer.close()
    else:
        marked.viewer.layers.pop(action)
    assert action in (1, 2) or marked.controller.busiest is None
    marked.wait()
    pause(0.3)
    assert len(mp.load_project(tmp_path / "a.mproject").slides[0].marks) == 9
    if action == "close dock":
        marked.open_dock()
        marked.wait()
    if action in ("close dock", 1, 2):
        marked.click(marked.dock.classes.rows[1].select)
        marked.drag((1000, 900))
        assert (len(marked.viewer.layers), len(marked.marks), marked.problem) == (3, 10, "")


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "QTimer.singleShot(0, window.close); napari.run()",
        "other = napari.Viewer(); window.close(); pause(1); other.close()",
    ],
    ids=["script ends", "last window closes", "one of two windows closes"],
)
def test_leaving_mid_job_is_clean_and_the_stroke_is_saved(cold_cache, slide_path, slide, ending):
    script = f"""
import sys, napari
from qtpy.QtCore import QTimer
from tests.driver import User, pause, wait_until
user = User(napari.Viewer())
window = user.viewer.window._qt_window
user.open(sys.argv[1])
user.add_class("a")
user.drag((800, 800))
user.hover((800, 800))
wait_until(lambda: "Embedding" in str(user.controller.classifying.progress))
user.drag((900, 900))
{ending}
"""
    done = subprocess.run([sys.executable, "-c", script, slide_path], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr + done.stdout) == (0, False), done.stderr
    assert len(mp.load_project(project_path_for(slide)).slides[0].marks) == 2


def test_a_fresh_window_survives_its_first_optimiser(slide_path, strokes_path):
    """Importing one can crash beside OpenGL, but in this process others have long since been imported."""
    script = """
import sys, napari
from pathlib import Path
from tests.driver import User
user = User(napari.Viewer())
user.open(sys.argv[1])
user.controller.files.import_annotations(Path(sys.argv[2]))
user.wait()
user.click(user.dock.classify.methods["polarnet"])
user.wait()
assert user.scene.overlay.is_complete
"""
    done = subprocess.run(
        [sys.executable, "-c", script, slide_path, strokes_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_reader_and_the_samples_hand_over_to_the_dock(user, tmp_path, slide_path):
    user.viewer.window.remove_dock_widget(user.dock)
    (layer,) = user.viewer.open(shutil.copy(slide_path, tmp_path / "a.svs"), plugin="napari-multiproto")
    assert layer.multiscale
    wait_until(lambda: len(user.viewer.layers) == 3)
    user.viewer.layers.clear()
    user.viewer.open_sample("napari-multiproto", "synthetic")
    user.open_dock()
    user.wait()
    assert set(np.unique(shown(user))) - {UNSURE_ID} == {0, 1, 2, 3, 4}
    assert len(user.viewer.layers) == 3


def test_the_plugins_menu_and_the_reader_share_one_dock(user):
    user.viewer.window.remove_dock_widget(user.dock)
    (menu,) = [
        each.menu() for each in user.viewer.window.plugins_menu.actions() if "multiproto" in each.text()
    ]
    next(action for action in menu.actions() if "Classify slide" in action.text()).trigger()
    (dock,) = user.viewer.window.dock_widgets.values()
    assert open_dock(user.viewer) is dock


def test_the_writer_saves_finished_layers_only(marked, tmp_path):
    overlay, strokes = marked.viewer.layers[1:]
    stack = marked.viewer.add_labels(np.arange(24, dtype=np.int32).reshape(2, 3, 4) * 999, units="um")
    for layer, expected in ((overlay, shown(marked)), (strokes, strokes.data[0][:]), (stack, stack.data)):
        layer.save(str(tmp_path / "layer.tif"), plugin="napari-multiproto")
        assert np.array_equal(tifffile.imread(tmp_path / "layer.tif"), expected)
        assert layer is not strokes or tifffile.imread(tmp_path / "layer.tif", key=3).any()
    marked.dock.classify.live.click()
    marked.dock.classify.fields["k"].value = 1
    with pytest.raises(StorageError, match="not finished"):
        overlay.save(str(tmp_path / "stale.tif"), plugin="napari-multiproto")


def test_switching_to_polarnet_and_back(marked, tmp_path, truth, multiproto):
    tiles = shown(marked)
    marked.click(marked.dock.classify.methods["polarnet"])
    assert np.array_equal(marked.scene.overlay.layer.data[0][:1639:32, :2253:32], tiles)
    marked.wait()
    layer = marked.scene.overlay.layer
    assert (isinstance(layer, Labels), layer.multiscale, len(marked.viewer.layers)) == (True, True, 3)
    x, y = deep_point(truth, "Fat")
    marked.press("4")
    stroke_across(marked, truth, "Fat")
    marked.wait()
    pixels = layer.data[0][:]
    assert pixels[int((y + 20) / 1.25), int(x / 1.25)] == 4
    assert np.array_equal(layer.data[-1], pixels[::4, ::4])
    assert np.allclose(layer.data_to_world((-0.5, -0.5)), marked.scene.image.data_to_world((-0.5, -0.5)))
    marked.press("o")
    assert layer.contour
    assert marked.dock.classify.outlines.isChecked()

    marked.controller.files.export(tmp_path / "gui")
    marked.wait()
    assert multiproto("predict", tmp_path / "a.mproject", "-o", tmp_path / "cli")[0] == 0
    for interface in ("gui", "cli"):
        exported = tifffile.imread(tmp_path / interface / "synthetic.mask.tif", key=0)
        assert np.array_equal(exported, pixels[:1639, :2253])
    marked.press("z", CONTROL)
    marked.click(marked.dock.classify.methods["prototypes"])
    marked.wait()
    assert np.array_equal(shown(marked), tiles)


def test_polarnet_can_be_cancelled_and_switched_away_from_mid_job(marked):
    tiles = shown(marked)
    for interrupt in (marked.dock.status.cancel, marked.dock.classify.methods["prototypes"]):
        marked.click(marked.dock.classify.methods["polarnet"])
        marked.click(marked.dock.classify.recompute)
        wait_until(lambda: marked.dock.status.cancel.isEnabled())
        marked.click(interrupt)
        marked.wait()
    assert np.array_equal(shown(marked), tiles)
    assert not marked.problem


def test_the_dock_fits_a_laptop_screen(marked):
    for _ in range(8):
        marked.add_class(f"a class with a long name {len(marked.project.classes)}")
    pause(0.2)
    assert marked.dock.width() < 400
    assert marked.dock.scroll_area.verticalScrollBar().maximum() == 0
