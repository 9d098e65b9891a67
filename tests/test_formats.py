"""The further formats, regions and resolutions of an export, and what a later export does to them."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import napari_multiproto as mp
from napari_multiproto import tracing
from napari_multiproto.annotations.classes import TissueClass
from napari_multiproto.annotations.patches import patches_by_class
from napari_multiproto.errors import MultiprotoError
from napari_multiproto.export import rasters
from napari_multiproto.export.output import Frame
from napari_multiproto.export.results import raster_of
from napari_multiproto.geometry import Box
from napari_multiproto.mask import ArrayMask, read_whole
from napari_multiproto.progress import drain

from .helpers import TRUTH_NAMES, read_csv

CLASSES = tuple(
    TissueClass(at, name, f"#00{at}0{at}0") for at, name in enumerate(["<b>", "=1+1", "é xml"], 1)
)
WRITERS = {
    "a.tif": rasters.write_tiff,
    "a.ome.tif": rasters.write_ome_tiff,
    "a.ome.zarr": rasters.write_ome_zarr,
    "a.png": rasters.write_png,
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=12)
@given(
    arrays(np.uint8, (8, 11), elements=st.integers(1, 3), fill=st.nothing()),
    st.integers(0, 1500),
    st.integers(0, 1500),
    st.sampled_from([16, 37.5, 128]),
)
def test_export_then_import_gives_the_same_mask(tmp_path_factory, slide, name, labels, x, y, downsample):
    frame, path = Frame(Box(y, x, y + 384, x + 600), downsample), tmp_path_factory.mktemp("trip") / name
    drain(WRITERS[name](path, raster := raster_of(ArrayMask(labels, 256), frame, slide, CLASSES)))
    project = mp.Project().with_annotations(slide, path)
    assert {(each.name, each.color) for each in project.classes} <= {
        (each.name, each.color) for each in CLASSES
    }
    names, painting = {each.id: each.name for each in project.classes}, project.slides[0].painting
    for (row, column), value in np.ndenumerate(read_whole(raster.mask)):
        place = x + (column + 0.5) * downsample, y + (row + 0.5) * downsample
        assert value == labels[int(place[1] // 256), int(place[0] // 256)]
        assert names[painting.class_at(*place)] == CLASSES[value - 1].name


def test_every_format_holds_the_same_labels(tmp_path, model, slide):
    output = mp.Output(["ome-tiff", "ome-zarr", "png", "confidence"], mpp=1.6)
    results = mp.predict(model, slide, tmp_path, output=output)
    mask, native = tifffile.imread(results.mask, key=0), mp.predict(model, slide, tmp_path / "native")
    assert np.array_equal(mask, tifffile.imread(native.mask).repeat(20, 0).repeat(20, 1)[:1024, :1408])
    assert results.areas == native.areas
    with tifffile.TiffFile(results.others["ome-tiff"]) as tiff:
        assert float(
            ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels").get("PhysicalSizeX")
        ) == pytest.approx(1.6)
        pyramids = [[each.asarray() for each in tiff.series[0].levels]]
    group = zarr.open_group(results.others["ome-zarr"], mode="r")
    pyramids.append([group[each["path"]][:] for each in group.attrs["multiscales"][0]["datasets"]])
    for levels in pyramids:
        assert [each.shape[1] for each in levels] == [1408, 704, 352]
        assert np.array_equal(levels[0], mask)
        assert {*np.unique(levels[2])} <= {*np.unique(mask)}
    assert np.array_equal(Image.open(results.others["png"]), mask)
    assert np.array_equal(tifffile.imread(results.others["confidence"], key=0) > 0, mask > 0)


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_a_region_is_that_part_of_the_slide(tmp_path, project, slide, method):
    model, triangle = (
        mp.fit(project.with_settings(method=method)),
        shapely.Polygon([(701, 603), (1501, 603), (701, 1203)]),
    )
    results = mp.predict(model, slide, tmp_path, output=mp.Output(region=triangle, mpp=0.8))
    mask, expected = tifffile.imread(results.mask, key=0), mp.predict_region(model, slide, 701, 603, 800, 600)
    inside = shapely.contains_xy(triangle, *np.meshgrid(np.arange(701.5, 1501), np.arange(603.5, 1203)))
    assert np.array_equal(mask, expected * inside)
    assert results.mask.name == "synthetic.x701_y603_w800_h600.mask.tif"
    assert sum(each.area_mm2 for each in results.areas) == pytest.approx(triangle.area * 0.64e-6, rel=0.01)
    assert triangle.buffer(2).covers(shapely.from_geojson(results.geojson.read_text()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"formats": ["jpeg"]}, "no format"),
        ({"region": (9000, 0, 5, 5)}, "outside"),
        ({"mpp": -1}, "pixel size"),
        ({"formats": ["strokes"]}, "project"),
    ],
)
def test_impossible_outputs_are_refused_first(tmp_path, model, slide, options, cause):
    with pytest.raises(MultiprotoError, match=cause):
        mp.predict(model, slide, tmp_path / "out", output=mp.Output(**options))
    assert not (tmp_path / "out").exists()


def test_outlines_stay_few_and_without_gaps():
    labels = np.random.default_rng(0).integers(1, 4, (300, 300), np.uint8)
    polygons, _, step = drain(tracing.trace(ArrayMask(labels, 1), 10_000))
    assert (step, shapely.area(polygons).sum()) == (4, 300 * 300)
    assert shapely.coverage_is_valid(polygons)


def test_strokes_go_out_as_they_are_seen_and_replace_nothing(tmp_path, multiproto, project, slide):
    erased = project.with_marks(slide, mp.Mark.stroke(mp.ERASER, [(0, 700), (2800, 800)], 40))
    mp.save_project(erased, tmp_path / "a.mproject")
    for _ in range(2):
        assert multiproto("export", tmp_path / "a.mproject", "-o", tmp_path / "out")[0] == 0
    whole = Box.of_shape((1639, 2253))
    for name in ("synthetic.strokes.geojson", "synthetic.strokes.tif"):
        again = mp.Project().with_annotations(slide, tmp_path / "out" / name)
        assert again.classes == erased.classes
        assert (
            again.slides[0].painting.rasterise(whole, 1.25)
            != erased.slides[0].painting.rasterise(whole, 1.25)
        ).sum() < 5
    assert [each.name for each in mp.export_marks(project, tmp_path / "out")] == [
        "synthetic-2.strokes.geojson"
    ]


def test_patches_train_a_model_elsewhere(tmp_path, project, slide, truth):
    names = ["../up", "<b>=1+1", "CON", ".a 50%"]
    for each, name in zip(project.classes, names, strict=True):
        project = project.with_class_changed(each.id, name=name)
    (results,) = mp.predict_project(project, tmp_path, output=mp.Output(["patches", "predicted-patches"]))
    original = dict(zip(names, sorted(TRUTH_NAMES[1:]), strict=True))
    for folder in results.others.values():
        assert {each.name for each in patches_by_class(folder)} == set(names)
        rows = read_csv(folder / "index.csv")
        right = [
            TRUTH_NAMES[truth[int(row["y"]) + 60, int(row["x"]) + 60]] == original[row["class"]]
            for row in rows
        ]
        assert np.mean(right) > 0.95
        x, y = int(rows[0]["x"]), int(rows[0]["y"])
        assert np.array_equal(Image.open(folder / rows[0]["path"]), slide.read(Box(y, x, y + 120, x + 120)))
    assert len(mp.fit_patches(results.others["patches"]).classes) == 4


def test_corrections_saved_over_a_result_are_kept(tmp_path, model, slide, caplog):
    results = mp.predict(model, slide, tmp_path)
    results.geojson.write_text("corrected in QuPath")
    results.area_table.write_text("my,own\n1,2\n")
    assert mp.predict(model, slide, tmp_path, unsure=0).geojson == results.geojson
    assert sorted(each.read_text() for each in tmp_path.glob("changed/*/*")) == [
        "corrected in QuPath",
        "my,own\n1,2\n",
    ]
    assert "moved to" in caplog.text


def test_a_damaged_record_keeps_its_name(tmp_path, model, slide):
    (record := mp.predict(model, slide, tmp_path).record).write_text('{"format": "napari-mul')
    assert json.loads(mp.predict(model, slide, tmp_path).record.read_text()) == json.loads(record.read_text())
