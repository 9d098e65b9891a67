import json
from unittest import mock

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

import napari_multiproto as mp
from napari_multiproto import tracing
from napari_multiproto.export.rasters import Raster, write_tiff
from napari_multiproto.geometry import Box
from napari_multiproto.mask import ArrayMask
from napari_multiproto.progress import drain

from .helpers import read_csv, write_pyramid


def test_openslide_reads_the_mask_pyramid(tmp_path):
    labels = np.random.default_rng(0).choice(np.array([0, 3, 60], np.uint8), (1100, 1300))
    labels[:512, :512] = 3
    drain(write_tiff(path := tmp_path / "m.tif", Raster(ArrayMask(labels, 64), (0.25, 0.5))))
    reader = openslide.OpenSlide(path)
    assert reader.level_dimensions == ((1300, 1100), (650, 550), (325, 275))
    assert np.array_equal(np.asarray(reader.read_region((0, 0), 0, (1300, 1100)))[..., 0], labels)
    assert [float(reader.properties[f"openslide.mpp-{axis}"]) for axis in "yx"] == pytest.approx([16, 32])
    assert np.array_equal(tifffile.imread(path, key=2), labels[::4, ::4])


@given(
    arrays(
        np.uint8,
        st.tuples(st.integers(1, 12), st.integers(1, 12)),
        elements=st.integers(0, 2),
        fill=st.nothing(),
    )
)
def test_polygons_are_valid_and_cover_exactly_their_pixels(labels):
    with mock.patch.object(tracing, "BLOCK_PX", 5):
        polygons, values, _ = drain(tracing.trace(ArrayMask(labels, 1), 10**6))
    assert len(polygons) == sum(ndimage.label(labels == each)[1] for each in (1, 2))  # none is cut
    redrawn, (y, x) = np.zeros_like(labels), np.indices(labels.shape) + 0.5
    for polygon, value in zip(polygons, values, strict=True):
        redrawn[shapely.contains_xy(polygon, x, y)] += int(value)
    assert shapely.is_valid(polygons).all()
    assert np.array_equal(redrawn, labels)
    assert shapely.area(polygons).sum() == np.count_nonzero(labels)


def test_the_files_agree_with_each_other(tmp_path, model, slide):
    results = mp.predict(model, slide, tmp_path, unsure=0)
    record, mask = json.loads(results.record.read_text()), tifffile.imread(results.mask, key=0)
    assert (mask.shape, record["downsample"]) == ((52, 71), 40)
    again = mp.Project().with_annotations(slide, results.geojson)
    assert again.classes == model.classes
    inside = Box(0, 0, 51, 70)
    assert np.array_equal(again.slides[0].painting.rasterise(inside, 40), mask[inside.slices])
    for row, each in zip(read_csv(results.area_table), model.classes, strict=True):
        outlined = sum(mark.geometry.area for mark in again.slides[0].marks if mark.class_id == each.id)
        assert float(row["area_mm2"]) == pytest.approx(outlined * 0.8**2 / 1e6, abs=1e-5)
    assert Image.open(results.overlay).width > 1408


def test_background_is_not_tissue_and_names_stay_text(tmp_path, project):
    changed = project.with_class_changed(1, background=True).with_class_changed(2, name='=1+1,"é"')
    rows = read_csv(mp.predict_project(changed, tmp_path)[0].area_table)
    assert rows[0]["share_of_tissue"] == ""
    assert sum(float(row["share_of_tissue"]) for row in rows[1:]) == pytest.approx(1, abs=1e-4)
    assert rows[1]["class"] == '\'=1+1,"é"'


def test_nothing_of_another_slide_or_of_the_user_is_overwritten(tmp_path, model, slide):
    namesake = mp.open_slide(
        write_pyramid(tmp_path / slide.path.name, tifffile.imread(slide.path)[:900], 0.8)
    )
    names = [
        mp.predict(model, each, tmp_path / "out").record.stem for each in (slide, namesake, slide, namesake)
    ]
    assert names == ["synthetic", f"synthetic-{namesake.fingerprint[:8]}"] * 2
    assert {row["slide"] for row in read_csv(tmp_path / "out/areas.csv")} == set(names)
    (annotations := tmp_path / "synthetic.json").write_text("[]")
    assert mp.predict(model, slide, tmp_path).record != annotations
    assert annotations.read_text() == "[]"


def test_a_slide_of_bare_glass(tmp_path, model):
    glass = write_pyramid(tmp_path / "glass.tif", np.full((600, 600, 3), 240, np.uint8))
    results = mp.predict(model, glass, tmp_path)
    assert not tifffile.imread(results.mask).any()
    assert json.loads(results.geojson.read_text())["features"] == []


def test_a_cancelled_mask_leaves_the_old_file_and_no_scratch(tmp_path):
    (path := tmp_path / "m.tif").write_text("old")
    steps = write_tiff(path, Raster(ArrayMask(np.zeros((6000, 6000), np.uint8), 1)))
    next(steps)
    steps.close()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
