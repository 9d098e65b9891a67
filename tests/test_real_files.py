"""Slides as labs keep them: folders, odd calibrations, colour profiles and damage."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import openslide
import pytest
import shapely
import tifffile
from PIL import Image, ImageCms

import napari_multiproto as mp
from napari_multiproto.autosave import ProjectFile, project_path_for
from napari_multiproto.errors import SlideError
from napari_multiproto.geometry import Box
from napari_multiproto.progress import drain
from napari_multiproto.slide import Slide
from napari_multiproto.slide.fingerprint import fingerprint_of
from napari_multiproto.slide.pyramid import SlidePyramid
from napari_multiproto.workspace import Workspace

from .helpers import (
    exported_labels,
    feature,
    recalls,
    spoil_tile,
    texture,
    write_json,
    write_mirax,
    write_pyramid,
    write_zarr,
)

PIXELS = texture((701, 903))
WHOLE = Box.of_shape(PIXELS.shape)


@pytest.fixture(scope="module")
def sample(slide_path):
    return tifffile.imread(slide_path)


def test_every_real_slide_is_classified(data, tmp_path, model):
    for path in sorted((data / "slides").iterdir()):
        slide = mp.open_slide(path, None if mp.open_slide(path).mpp else 0.5)
        results = mp.predict(model, slide, tmp_path)
        assert sum(each.area_mm2 for each in results.areas) > 0
        assert not json.loads(results.record.read_text())["damaged"]


def test_dicom_is_one_slide_whichever_way_it_is_opened(data, tmp_path):
    folder = data / "slides/CMU-1-Small-Region-dicom"
    (bare := tmp_path / "1.2.3").mkdir()
    for number, path in enumerate(folder.iterdir()):
        shutil.copy(path, bare / f"IM{number}")
    (bare / "Thumbs.db").write_text("stray")
    slides = [mp.open_slide(each) for each in (folder, *folder.iterdir(), bare, bare / "IM1")]
    assert len({(each.fingerprint, each.shape, round(each.mpp, 3)) for each in slides}) == 1
    assert (slides[0].name, slides[-2].name) == (folder.name, "1.2.3")


def test_work_stored_under_any_dicom_file_comes_back(data, tmp_path):
    slide = mp.open_slide(data / "slides/CMU-1-Small-Region-dicom")
    small = slide.source.files[-1]
    as_before = Slide(small, slide.source, fingerprint_of(small, slide.source), None)
    project = mp.Project().with_class("a").with_marks(as_before, mp.Mark.stroke(1, [(5, 5)], 3))
    ProjectFile(path := tmp_path / "old.mproject").save(project)
    assert project_path_for(slide) == path
    assert (
        project.entry(project.slides[0].open()).marks == project.entry(project.recognised(slide)).marks != ()
    )


@pytest.mark.parametrize(("version", "axes"), [(2, "tczyx"), (3, "cyx"), (3, "yxc")])
def test_ome_zarr(tmp_path, version, axes):
    slide = mp.open_slide(write_zarr(tmp_path / "a.ome.zarr", PIXELS, version, axes, 0.263))
    assert (slide.mpp, slide.downsamples) == (pytest.approx(0.263), [1, 2])
    assert np.array_equal(slide.read(WHOLE), PIXELS)
    other = mp.open_slide(write_zarr(tmp_path / "b.zarr", PIXELS[::-1], version, axes))
    assert other.fingerprint != slide.fingerprint


def test_ome_zarr_inside_a_converters_folder_and_what_is_refused(tmp_path):
    write_zarr(tmp_path / "a.zarr/0", PIXELS)
    write_zarr(tmp_path / "a.zarr/1", PIXELS[:200])
    (tmp_path / "a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    assert mp.open_slide(tmp_path / "a.zarr/.zgroup").shape == PIXELS.shape[:2]
    for cause, pixels in (("16-bit", PIXELS.astype("u2")), ("6 channels", np.dstack([PIXELS] * 2))):
        with pytest.raises(SlideError, match=cause):
            mp.open_slide(write_zarr(tmp_path / f"{cause}.zarr", pixels))


@pytest.mark.parametrize("name", ["côlon 1.mrxs", "A.MRXS"])
def test_mirax_is_read_from_its_folder_and_not_its_preview(tmp_path, name):
    slide = mp.open_slide(path := write_mirax(tmp_path / name, PIXELS, 0.243))
    assert (slide.shape, slide.mpp, slide.source.origin) == ((768, 1280), 0.243, (512, 256))
    assert np.array_equal(slide.read(Box(256, 512, 768, 1280)), PIXELS[:512, :768])
    assert (slide.read(Box(0, 0, 256, 1280)) == 255).all()
    assert mp.open_slide(path.with_suffix("")).fingerprint == slide.fingerprint
    shutil.rmtree(path.with_suffix(""))
    with pytest.raises(SlideError, match="without its folder"):
        mp.open_slide(path)


def test_each_program_gets_its_own_origin(tmp_path, sample, strokes_path, truth):
    slide = mp.open_slide(write_mirax(tmp_path / "a.mrxs", sample, 0.8))
    project = mp.Project().with_annotations(slide, strokes_path)  # as QuPath counts
    (results,) = mp.predict_project(project, tmp_path, output=mp.Output(["ome-tiff"], mpp=3.2))
    labels = exported_labels(results.record, slide.shape)
    assert not labels[:240].any()
    assert np.mean(recalls(labels[256:, 512:], truth)) > 0.88
    assert np.array_equal(
        tifffile.imread(results.others["ome-tiff"]), tifffile.imread(results.mask, key=0)[64:, 128:]
    )
    for path in (results.geojson, results.mask, results.others["ome-tiff"]):
        painting = mp.Project().with_annotations(slide, path).slides[0].painting
        assert painting.class_at(512 + 800, 256 + 750) == project.classes[-1].id  # deep in the tumour
    Image.fromarray(truth[::4, ::4]).save(tmp_path / "scanned.png")
    painting = mp.Project().with_annotations(slide, tmp_path / "scanned.png").slides[0].painting
    assert np.array_equal(painting.rasterise(Box(64, 128, 576, 832), 4), truth[::4, ::4])


def test_pixels_that_are_not_square_are_measured_as_they_are(tmp_path, sample, model):
    options = {"tile": (256, 256), "resolution": (1e4 / 0.78, 1e4 / 0.82), "resolutionunit": "centimeter"}
    tifffile.imwrite(path := tmp_path / "A B é.TIF", sample, **options)
    results = mp.predict(model, path, tmp_path / "out")
    reader, pixels = (
        openslide.OpenSlide(results.mask),
        np.count_nonzero(tifffile.imread(results.mask)) * 40**2,
    )
    assert [float(reader.properties[f"openslide.mpp-{each}"]) for each in "xy"] == pytest.approx([31.2, 32.8])
    assert sum(each.area_mm2 for each in results.areas) == pytest.approx(pixels * 0.78 * 0.82 / 1e6, rel=1e-4)


def test_grey_slides_and_read_only_folders(tmp_path, model):
    (folder := tmp_path / "archive").mkdir()
    path = write_pyramid(folder / "grey.tif", PIXELS[..., 0].copy(), compression="zlib")
    folder.chmod(0o555)
    assert np.array_equal(mp.open_slide(path).read(WHOLE), PIXELS[..., [0, 0, 0]])
    mp.predict(model, path, tmp_path / "out")
    assert list(folder.iterdir()) == [path]


@pytest.mark.parametrize("downsample", [2, 3.8, 4, 8, 16])
def test_jpeg_tiles_decoded_small_match_openslides_reduced(tmp_path, sample, downsample):
    path = write_pyramid(tmp_path / "a.tif", sample[500:1401, 600:1603], downsamples=[1], compression="jpeg")
    side = int(880 / downsample)
    full = openslide.OpenSlide(path).read_region((0, 0), 0, (1003, 901)).convert("RGB")
    expected = full.resize((side, side), Image.Resampling.BOX, (0, 0, side * downsample, side * downsample))
    error = mp.open_slide(path).read(Box(0, 0, side, side), downsample) - np.asarray(expected, float)
    assert abs(error.mean()) < 0.5
    assert np.abs(error).mean() < (1.5 if downsample % 1 == 0 else 3)


def test_a_large_image_without_levels_is_decoded_once_for_its_overview(tmp_path, monkeypatch):
    shape, tile = (9000, 12000, 3), PIXELS[:512, :512]
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        iter([tile] * 18 * 24),
        shape=shape,
        dtype="u1",
        tile=(512, 512),
        compression="jpeg",
    )
    drain((pyramid := SlidePyramid(slide := mp.open_slide(path))).read_overview())
    monkeypatch.setattr(slide, "read", None)
    assert pyramid.arrays()[1][:256, :256].compute().mean() == pytest.approx(tile.mean(), abs=1)


def swapped_profile():
    """sRGB, with the names of its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def test_an_icc_profile_is_applied_for_the_eye_and_the_network(tmp_path, sample, model, truth):
    path = write_pyramid(tmp_path / "a.tif", sample[..., ::-1].copy(), 0.8, iccprofile=swapped_profile())
    slide = mp.open_slide(path)
    assert np.abs(mp.dask_pyramid(slide)[0][:500].compute() - sample[:500].astype(int)).max() <= 2
    assert (
        np.mean(recalls(exported_labels(mp.predict(model, slide, tmp_path).record, truth.shape), truth))
        > 0.88
    )
    converted, stored = (drain(Workspace().features(slide, mp.Settings(icc=each))) for each in (True, False))
    assert converted.key != stored.key
    assert np.array_equal(stored.slide.read(WHOLE), sample[WHOLE.slices][..., ::-1])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    "profile",
    [b"damaged" * 40, ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()],
    ids=["damaged", "sRGB"],
)
def test_profiles_that_change_nothing(tmp_path, name, profile):
    write_pyramid(tmp_path / "a.tif", PIXELS, iccprofile=profile)
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(mp.open_slide(tmp_path / name).read(WHOLE), PIXELS)


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_a_damaged_tile_costs_that_tile(tmp_path, compression, caplog):
    path = write_pyramid(tmp_path / "a.tif", PIXELS, compression=compression)
    expected, coarse = mp.open_slide(path).read(WHOLE), mp.open_slide(path).read(WHOLE.scale(1 / 4), 4)
    expected[256:384, 128:256] = 255
    slide = mp.open_slide(spoil_tile(spoil_tile(path, 2, 1), 0, 1, page=1))
    assert np.array_equal(slide.read(WHOLE), expected)
    assert (
        np.abs(slide.read(WHOLE.scale(1 / 4), 4) - coarse.astype(int))[:128, 128:225].mean() < 20
    )  # from level 0
    assert slide.damage.tiles == {Box(256, 128, 384, 256)}
    assert "x = 128, y = 256" in caplog.text


def test_a_damaged_tile_does_not_spoil_openslides_handle(tmp_path):
    path = write_mirax(tmp_path / "a.mrxs", PIXELS, 0.5, (0, 0))
    with (tmp_path / "a/Data0000.dat").open("r+b") as file:
        file.write(bytes(500))
    expected = PIXELS[:512, :768].copy()
    expected[:256, :256] = 255
    assert np.array_equal((slide := mp.open_slide(path)).read(Box(0, 0, 512, 768)), expected)
    assert slide.damage.tiles == {Box(0, 0, 256, 256)}


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_a_damaged_tile_gets_no_class_and_is_never_cached(tmp_path, project, slide_path, method, cold_cache):
    model = mp.fit(project.with_settings(method=method))
    path = spoil_tile(Path(shutil.copy(slide_path, tmp_path / "a.tif")), 3, 3)
    region = mp.Output(region=(500, 500, 800, 800))
    for run in ("cold", "warm"):
        os.utime(path, (0, ord(run[0])))  # as in a new process
        results = mp.predict(model, path, tmp_path / run, output=region)
        labels = exported_labels(results.record, (800, 800))
        assert json.loads(results.record.read_text())["damaged"] == [[768, 768, 256, 256]]
        assert not labels[269:523, 269:523].any()
        assert labels[100:220, 100:700].all()


def test_a_slide_that_is_mostly_damaged_is_refused(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", PIXELS[:256, :256], downsamples=[1], compression="zlib")
    for tile in np.ndindex(2, 2):
        spoil_tile(path, *tile)
    with pytest.raises(SlideError, match="many places"):
        mp.open_slide(path).read(WHOLE)


def test_a_slide_that_is_replaced_while_open_is_noticed(tmp_path):
    slide = mp.open_slide(path := write_pyramid(tmp_path / "a.tif", PIXELS, compression="zlib"))
    path.touch()
    assert np.array_equal(slide.read(WHOLE), PIXELS)
    write_pyramid(path, PIXELS[::-1].copy(), compression="zlib")
    with pytest.raises(SlideError, match="replaced while"):
        slide.read(WHOLE)


def test_annotations_of_a_larger_slide_say_so(tmp_path, slide, caplog):
    mp.Project().with_annotations(
        slide, write_json(tmp_path / "a.json", feature(shapely.box(9, 9, 9e4, 9e4), "a"))
    )
    assert "may belong to another slide" in caplog.text
