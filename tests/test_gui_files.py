"""Importing, exporting and cohorts in a real window, and napari's own controls on a large slide."""

import json

import numpy as np
import pytest
import tifffile
from napari.layers import Labels
from qtpy.QtWidgets import QFileDialog

import napari_multiproto as mp
from napari_multiproto.errors import StorageError
from napari_multiproto.geometry import Box
from napari_multiproto.mask import read_whole

from .driver import pause, wait_until
from .helpers import texture


@pytest.fixture
def marked(user, slide_path, strokes_path):
    user.open(slide_path)
    user.controller.files.import_annotations(strokes_path)
    user.wait()
    return user


def test_napari_layers_come_in_where_they_lie(user, slide_path):
    user.open(slide_path)
    user.add_class("Selected")
    labels, place = np.zeros((20, 30), np.int32), {"units": "um", "scale": (8, 8), "translate": (83.6, 163.6)}
    labels[2:5, 3:9] = 7
    corners = np.array([[900, 900], [900, 1300], [1100, 1300], [1100, 900]])
    layers = (
        user.viewer.add_labels(labels, **place),
        user.viewer.add_shapes(
            [corners, corners + 400],
            shape_type=["ellipse", "rectangle"],
            features={"Class": ["A", "b"]},
            scale=(0.8, 0.8),
            units="um",
        ),
        user.viewer.add_shapes(
            [[[1800, 100], [1800, 400]]], shape_type="line", edge_width=20, scale=(0.8, 0.8), units="um"
        ),
    )
    for layer in layers:
        user.controller.files.import_layer(layer)
        wait_until(lambda: not user.controller.opening.busy)
    names, painting = {each.id: each.name for each in user.project.classes}, user.project.slides[0].painting
    assert user.marks[0].geometry.bounds == pytest.approx((230, 120, 290, 150))
    points = (250, 130), (1280, 1000), (910, 910), (1310, 1310), (200, 1808)
    assert [names.get(painting.class_at(*each)) for each in points] == ["Label 7", "A", None, "b", "Selected"]


def test_the_export_dialog(marked, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    marked.controller.marking.add_region([(600, 600), (1400, 600), (1400, 1000), (600, 1000)])
    marked.click(marked.dock.export.more)
    dialog = marked.dock.export.dialog
    dialog.area.setCurrentText("Region 1")
    dialog.pixel_size.setValue(1.6)
    for name in ("png", "strokes"):
        dialog.formats[name].setChecked(True)
    marked.click(dialog.go)
    marked.wait()
    name = "synthetic.x600_y600_w800_h400"
    assert tifffile.imread(tmp_path / f"{name}.mask.tif").shape == (200, 400)
    assert (tmp_path / f"{name}.mask.png").exists()
    assert json.loads((tmp_path / f"{name}.strokes.geojson").read_text())["features"]


def test_the_save_menu_writes_what_comes_back_the_same(marked, tmp_path, slide):
    layer, cells = marked.scene.overlay.layer, read_whole(marked.scene.overlay.mask)[:51, :70]
    for name in ("a.tif", "a.ome.tif", "a.zarr", "a.png", "a.geojson"):
        layer.save(str(tmp_path / name), plugin="napari-multiproto")
        painting = mp.Project().with_annotations(slide, tmp_path / name).slides[0].painting
        assert np.array_equal(painting.rasterise(Box(0, 0, 51, 70), 40), cells * (cells != 254))
    with pytest.raises(StorageError, match="never replaced"):
        layer.save(str(slide.path), plugin="napari-multiproto")


def test_naparis_controls_never_take_a_whole_level(user, tmp_path):
    tile, side = texture((512, 512)), 1 << 16
    with tifffile.TiffWriter(path := tmp_path / "large.tif") as tiff:
        for each in (1, 32):
            tiles = iter([tile] + [None] * ((side // each // 512) ** 2 - 1))
            options = {
                "tile": (512, 512),
                "compression": "jpeg",
                "subfiletype": int(each > 1),
                "metadata": None,
            }
            tiff.write(tiles, shape=(side // each, side // each, 3), dtype="u1", **options)
    user.open(path)
    for layer in (user.scene.image, user.scene.brush.layer):
        layer.locked_data_level = 0
        assert layer.locked_data_level is None
        layer.locked_data_level = 5
        assert layer.locked_data_level == 5
    user.click(user.viewer.window._qt_viewer.layerButtons.newLabelsButton)
    added = user.viewer.layers[-1]
    assert (type(added), added.data.shape, tuple(added.scale)) == (Labels, (8192, 8192), (8, 8))
    with pytest.raises(MemoryError, match="Import"):
        user.viewer.add_shapes().to_labels((side, side))


def test_apply_to_folder_and_correct_a_result(marked, tmp_path, other):
    (folder := tmp_path / "slides").mkdir()
    (folder / "broken.svs").write_text("no pixels")
    (folder / "second.tif").write_bytes(other.slide.path.read_bytes())
    marked.click(marked.dock.export.apply)
    pause(0.2)
    dock = marked.viewer.window.dock_widgets["Apply to folder (napari-multiproto)"]
    dock.slides.setText(str(folder))
    dock.results.setText(str(tmp_path / "out"))
    marked.click(dock.start_button)
    wait_until(dock.report_button.isEnabled)
    assert "1 finished, 1 failed" in dock.stage.text()
    assert "unlike" in dock.list.item(1).text()
    marked.controller.set_live_update(False)
    dock.list.itemDoubleClicked.emit(dock.list.item(1))
    marked.wait()
    stored = tifffile.imread(tmp_path / "out/second.mask.tif")
    assert np.array_equal(read_whole(marked.scene.overlay.mask), stored)
    marked.controller.set_live_update(True)
    marked.wait()
    assert np.array_equal(read_whole(marked.scene.overlay.mask), stored)
    marked.controller.select_class(1)
    marked.drag((800, 700), (900, 700))
    marked.wait()
    marked.open(tmp_path / "out/second.json")
    assert len(marked.marks) == 1
    assert marked.project.base
