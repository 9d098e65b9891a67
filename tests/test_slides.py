import shutil

import dask.array as da
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import napari_multiproto as mp
from napari_multiproto.errors import PixelSizeError, SlideError
from napari_multiproto.geometry import Box, CellGrid
from napari_multiproto.progress import drain
from napari_multiproto.slide.pyramid import SlidePyramid
from napari_multiproto.slide.tissue import TissueFinder

from .helpers import texture, write_pyramid

PIXELS = texture((701, 903))
WHOLE = Box.of_shape(PIXELS.shape)


def ome_with_sublevels(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        sizes = {
            "PhysicalSizeX": 250,
            "PhysicalSizeY": 250,
            "PhysicalSizeXUnit": "nm",
            "PhysicalSizeYUnit": "nm",
        }
        tiff.write(PIXELS, tile=(128, 128), subifds=1, metadata=sizes)
        tiff.write(PIXELS[::2, ::2], tile=(128, 128), subfiletype=1)


WRITERS = {
    "tiled.tif": lambda path: write_pyramid(path, PIXELS, compression="lzw"),
    "striped.TIF": lambda path: tifffile.imwrite(path, PIXELS, rowsperstrip=50, compression="zlib"),
    "planar.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(PIXELS, 2, 0), photometric="rgb", planarconfig="separate", tile=(64, 64)
    ),
    "channels.ome.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(PIXELS, 2, 0), photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "pyramid.ome.tif": ome_with_sublevels,
    "côlon 1.png": lambda path: Image.fromarray(PIXELS).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_pixels_that_were_written(tmp_path, name):
    WRITERS[name](tmp_path / name)
    slide = mp.open_slide(tmp_path / name)
    assert np.array_equal(slide.read(WHOLE), PIXELS)
    assert np.array_equal(slide.read(Box(130, 250, 300, 777)), PIXELS[130:300, 250:777])


def test_ome_levels_and_units(tmp_path):
    ome_with_sublevels(path := tmp_path / "a.ome.tif")
    slide = mp.open_slide(path)
    assert (slide.mpp, slide.downsamples) == (pytest.approx(0.25), [1, 2])


@pytest.mark.parametrize(
    "name", ["CMU-1-Small-Region.svs", "tcga-*.svs", "boxes.tiff", "*.ndpi", "*dicom/*.dcm"]
)
def test_real_slides_read_as_openslide_reads_them(data, name):
    path = sorted((data / "slides").glob(name))[0]
    reference = openslide.OpenSlide(path)
    x, y = (side // 3 for side in reference.dimensions)
    expected = np.asarray(reference.read_region((x, y), 0, (190, 160)))[..., :3]
    assert np.array_equal(mp.open_slide(path).read(Box(y, x, y + 160, x + 190)), expected)


def test_qupaths_ome_tiff(data):
    slide = mp.open_slide(data / "slides/OS-1-detail.ome.tif")
    assert slide.mpp == pytest.approx(0.2271, abs=1e-4)
    assert np.array_equal(slide.read(Box.of_shape(slide.shape)), tifffile.imread(slide.path))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_areas_become_the_background(tmp_path, name):
    rgba = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    Image.fromarray(rgba).save(tmp_path / name)
    pixels = mp.open_slide(tmp_path / name).read(WHOLE)
    assert (pixels[:100] == 255).all()
    assert np.array_equal(pixels[100:], PIXELS[100:])


def test_tiles_that_were_not_scanned_become_the_background(tmp_path):
    tiles = iter([PIXELS[:128, :128], None])
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(128, 256, 3), dtype="u1", tile=(128, 128), compression="lzw"
    )
    assert (mp.open_slide(tmp_path / "a.tif").read(Box(0, 128, 128, 256)) == 255).all()


@pytest.mark.parametrize("mpp", [None, 25400 / 72, 25400 / 2400, 1000, 0.001])
def test_an_absent_or_implausible_pixel_size_is_never_used(tmp_path, mpp):
    path = write_pyramid(tmp_path / "a.tif", PIXELS, mpp)
    assert mp.open_slide(path).mpp is None
    with pytest.raises(PixelSizeError, match="pixel size"):
        mp.open_slide(path).require_mpp()
    assert mp.open_slide(path, mpp=0.263).mpp == pytest.approx(0.263)


@pytest.mark.parametrize("mpp", [0, -1, 500, float("nan")])
def test_a_given_pixel_size_is_checked_too(slide_path, mpp):
    with pytest.raises(SlideError, match="not a plausible"):
        mp.open_slide(slide_path, mpp)


@pytest.mark.parametrize(
    ("pixels", "cause"), [(PIXELS.astype("u2"), "16-bit"), (np.zeros((5, 64, 64), "u1"), "stack")]
)
def test_unsupported_pixels_are_refused_by_name(tmp_path, pixels, cause):
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(64, 64))
    with pytest.raises(SlideError, match=cause):
        mp.open_slide(tmp_path / "a.tif")


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.97])
@pytest.mark.parametrize("name", ["tiled.tif", "pyramid.ome.tif", "côlon 1.png"])
def test_a_truncated_file_never_passes_for_whole(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(SlideError, match="truncated"):
        mp.open_slide(path).read(WHOLE)


def test_a_slide_that_can_no_longer_be_read_is_reported_and_shows_blank(tmp_path):
    slide, problems = mp.open_slide(path := write_pyramid(tmp_path / "a.tif", PIXELS)), []
    path.write_bytes(b"")
    assert (SlidePyramid(slide, problems.append).arrays()[0].compute() == 255).all()
    assert "a.tif" in str(problems[0])


@pytest.fixture(scope="module")
def pyramid_slide(tmp_path_factory):
    return mp.open_slide(write_pyramid(tmp_path_factory.mktemp("slide") / "a.tif", PIXELS))


@given(st.sampled_from([0.4, 1, 1.25, 2, 2.03125, 4, 4.4, 8]), st.integers(-9, 60), st.integers(-9, 60))
def test_a_window_equals_that_crop_of_a_larger_one(pyramid_slide, downsample, top, left):
    large, small = Box(-10, -10, 120, 120), Box(top, left, top + 37, left + 50)
    crop = pyramid_slide.read(large, downsample)[small.within(large)]
    assert np.abs(pyramid_slide.read(small, downsample).astype(int) - crop).max() <= 2  # rounding, twice


@pytest.mark.parametrize("downsample", [2, 3.3, 4, 8, 9.7])
def test_reads_are_not_shifted_by_levels_whose_size_was_rounded(tmp_path, downsample):
    pixels = np.zeros((2003, 3003, 3), np.uint8)
    pixels[1800:1900, 2800:2900] = 255
    slide = mp.open_slide(write_pyramid(tmp_path / "a.tif", pixels))
    box = Box(1700, 2700, 1980, 2980).scale(1 / downsample)
    weights = slide.read(box, downsample)[..., 0].sum(0)
    centre = np.average(np.arange(box.left, box.right) + 0.5, weights=weights) * downsample
    assert centre == pytest.approx(2850, abs=0.3)


def test_the_dask_pyramid_is_lazy_and_halves_exactly(slide, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(slide, "read", None)
        levels = mp.dask_pyramid(slide)
    assert all(isinstance(level, da.Array) for level in levels)
    assert [level.shape[1] for level in levels] == [2816, 1408, 704]
    assert np.array_equal(
        levels[0][500:600, 1000:1100].compute(), tifffile.imread(slide.path)[500:600, 1000:1100]
    )


def test_the_fingerprint_follows_the_content_and_not_the_name(tmp_path):
    first = write_pyramid(tmp_path / "a.tif", PIXELS, compression="lzw")
    other = write_pyramid(tmp_path / "b.tif", texture(PIXELS.shape[:2], seed=1), compression="lzw")
    prints = [
        mp.open_slide(path).fingerprint for path in (first, shutil.copy(first, tmp_path / "c.tif"), other)
    ]
    assert prints[0] == prints[1] != prints[2]


@given(st.floats(0.1, 1.5))
def test_cells_are_32_microns_on_any_scanner(mpp):
    assert CellGrid.for_slide((1000, 1000), mpp).cell_px * mpp == pytest.approx(32, rel=0.031)


@pytest.mark.parametrize("tint", [(1, 1, 1), (0.9, 0.86, 0.93)])
def test_tissue_keeps_fat_and_mucus_and_skips_glass_and_dust(tmp_path, slide_path, truth, tint):
    pixels = tifffile.imread(slide_path)
    pixels[40:280, 2400:2760] = 232, 234, 245  # pale, smooth and bluish, like mucus
    pixels[1900:1906, 100:106] = 120  # dust
    pixels[:, :80] = 255  # the scanner's padding
    slide = mp.open_slide(write_pyramid(tmp_path / "a.tif", (pixels * tint).astype(np.uint8), 0.8))
    tissue = drain(TissueFinder(slide).find()).cells
    classes = truth[20::40, 20::40]
    tissue = tissue[: classes.shape[0], : classes.shape[1]]
    assert tissue[1:7, 60:69].all()
    assert tissue[classes == 4].mean() > 0.95
    assert tissue[np.isin(classes, (1, 3))].all()
    assert not tissue[45:, :6].any()
    assert tissue[8:][classes[8:] == 0].mean() < 0.08
