import numpy as np
import pytest
import shapely
import tifffile
import torch
from PIL import Image

import napari_multiproto as mp
from napari_multiproto import pipeline
from napari_multiproto.block_mask import BlockMask
from napari_multiproto.embedding.packing import unpack
from napari_multiproto.geometry import Box, CellGrid
from napari_multiproto.mask import PENDING, read_whole, resample
from napari_multiproto.methods import polarnet
from napari_multiproto.polarnet.aligned_pooling import REACH, pool_maps
from napari_multiproto.polarnet.supports import pooled_vectors
from napari_multiproto.progress import drain
from napari_multiproto.workspace import Workspace

from .helpers import TRUTH_NAMES, deep_point, exported_labels, recalls, write_pyramid

CROP = np.s_[700:1250, 1000:1750]  # tumour, stroma and lymphocytes


@pytest.fixture(scope="module")
def pixel_model(project):
    return mp.fit(project.with_settings(method="polarnet"))


@pytest.fixture(scope="module")
def labels(pixel_model, slide, truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    pixel_model.save(folder / "m.mproto")
    return exported_labels(mp.predict(mp.Model.load(folder / "m.mproto"), slide, folder).record, truth.shape)


@pytest.fixture(scope="module")
def small(slide_path, truth, tmp_path_factory):
    """A small slide, its truth, and a project with a dab of each class."""
    slide = mp.open_slide(
        write_pyramid(tmp_path_factory.mktemp("small") / "a.tif", tifffile.imread(slide_path)[CROP], 0.8)
    )
    project = mp.Project()
    for index, name in enumerate(TRUTH_NAMES[1:4], 1):
        project = project.with_class(name).with_marks(
            slide, mp.Mark.stroke(index, [deep_point(truth[CROP], name)], 30)
        )
    return slide, truth[CROP], project


def whole(model, slide):
    return mp.predict_region(model, slide, 0, 0, *slide.shape[::-1])


def test_pixels_follow_the_tissue_better_than_tiles(labels, model, slide, truth, tmp_path):
    tiles = exported_labels(mp.predict(model, slide, tmp_path).record, truth.shape)
    assert min(recalls(labels, truth)) > 0.9
    assert (labels != truth).mean() < 0.6 * (tiles != truth).mean()


@pytest.mark.parametrize(
    "region", [(600, 600, 700, 90), (0, 0, 50, 50), (1279, 1279, 2, 2), (2100, 1300, 716, 748)]
)
def test_a_region_equals_that_crop_of_the_whole_slide(labels, pixel_model, model, slide, region):
    x, y, width, height = region
    lookup = np.array([0, *(TRUTH_NAMES.index(each.name) for each in pixel_model.classes)])
    assert np.array_equal(
        lookup[mp.predict_region(pixel_model, slide, *region)], labels[y : y + height, x : x + width]
    )
    assert np.array_equal(
        mp.predict_region(model, slide, *region), whole(model, slide)[y : y + height, x : x + width]
    )


def test_a_region_outside_the_slide_is_refused(model, slide):
    with pytest.raises(mp.MultiprotoError, match="inside the slide"):
        mp.predict_region(model, slide, 2800, 0, 100, 100)


def test_moving_the_block_grid_changes_nothing_at_its_borders(pixel_model, labels, slide_path, tmp_path):
    shifted = mp.open_slide(
        write_pyramid(tmp_path / "a.tif", tifffile.imread(slide_path)[320:1600, 320:1600], 0.8)
    )
    lookup = np.array([0, *(TRUTH_NAMES.index(each.name) for each in pixel_model.classes)])
    same = lookup[whole(pixel_model, shifted)] == labels[320:1600, 320:1600]
    for seam in (320, 640, 960):  # of the one grid or the other
        assert same[seam - 4 : seam + 4, 100:-100].mean() > 0.99
        assert same[100:-100, seam - 4 : seam + 4].mean() > 0.99


def test_a_quarter_turn_changes_almost_nothing(pixel_model, small, tmp_path):
    slide = small[0]
    turned = mp.open_slide(
        write_pyramid(tmp_path / "a.tif", np.rot90(tifffile.imread(slide.path)).copy(), 0.8)
    )
    assert (whole(pixel_model, turned) == np.rot90(whole(pixel_model, slide))).mean() > 0.97


def test_supports_are_pooled_as_whole_blocks_are(project, slide):
    features = drain(polarnet._site_features(slide, project.settings, Workspace()))
    maps = unpack(features.packed((1, 1))).T.reshape(-1, 64, 64)
    rows, columns = np.array([[3, 20, 60], [60, 31, 3]])
    expected = pool_maps(maps[:-2], maps[-2:], torch.ones(64, 64))[:, rows - REACH, columns - REACH].T
    assert pooled_vectors(features, (1, 1), rows + 64, columns + 64) == pytest.approx(
        expected.numpy(), abs=1e-4
    )


@pytest.mark.parametrize("method", ["polarnet", "polarnet-1", "polarnet-2", "fcn"])
def test_each_method_learns_its_strokes_the_same_way_twice(small, tmp_path, method):
    slide, truth, project = small
    model = mp.fit(project.with_settings(method=method))
    loss, accuracy = model.arrays["history"].T
    assert loss[-1] < loss[0]
    assert accuracy[-1] > 0.9
    assert mp.fit(project.with_settings(method=method)).digest == model.digest
    model.save(tmp_path / "m.mproto")
    assert np.mean(recalls(whole(mp.Model.load(tmp_path / "m.mproto"), slide), truth)) > 0.6


def test_one_tiny_stroke_against_a_huge_one_never_collapses(small):
    slide, truth, _ = small
    stroma = shapely.multipoints(np.argwhere(truth[::8, ::8] == 2)[:, ::-1] * 8).buffer(7).buffer(-20)
    marks = mp.Mark.stroke(1, [deep_point(truth, "Tumour")], 1), mp.Mark(2, stroma)
    project = (
        mp.Project().with_class().with_class().with_marks(slide, *marks).with_settings(method="polarnet")
    )
    labels = whole(mp.fit(project), slide)
    assert min((labels[truth == value] == value).mean() for value in (1, 2)) > 0.6


def test_strokes_win_to_the_pixel_on_tissue_and_on_glass(project, slide, truth):
    marks = [
        mp.Mark.stroke(1, [(x, y), (x + 60, y + 30)], 3) for x, y in (deep_point(truth, "Tumour"), (20, 20))
    ]
    marked = project.with_marks(slide, *marks).with_settings(method="polarnet")
    mask = drain(pipeline.classify(marked, slide, Workspace()))[1]
    painted = marked.slides[0].painting.rasterise(Box.of_shape(mask.shape), mask.downsample)
    assert np.array_equal(read_whole(mask)[painted > 0], painted[painted > 0])
    assert np.array_equal(read_whole(mask)[:80, :80], painted[:80, :80])


def test_the_view_is_finished_first_and_a_warm_restart_equals_a_cold_fit(project, slide, monkeypatch):
    project, workspace = project.with_settings(method="polarnet"), Workspace()
    view = Box(700, 1400, 800, 1500)
    steps = pipeline.classify(project, slide, workspace, lambda: view)
    first = next(each for each in steps if each.urgent)
    assert PENDING not in resample(first.partial, view, 1)
    assert PENDING in read_whole(first.partial, 32)
    drain(steps)
    more = project.with_marks(slide, mp.Mark.stroke(2, [(1450, 750)], 20))
    cold = mp.fit(more)
    monkeypatch.setattr("napari_multiproto.polarnet.sites.turned_features", None)
    assert drain(pipeline.fit(more, workspace)).digest == cold.digest


def test_the_result_is_the_same_with_no_memory_to_keep_blocks_in(small):
    slide, _, project = small
    project = project.with_settings(method="polarnet")
    roomy, cramped = (
        drain(pipeline.classify(project, slide, Workspace(memory_bytes=each)))[1] for each in (1 << 28, 1)
    )
    assert np.array_equal(read_whole(roomy), read_whole(cramped))


def test_polarnet_on_patches(small, tmp_path):
    slide, truth, _ = small
    for box in Box(0, 0, 512, 704).split(64):
        if len(values := np.unique(truth[box.slices])) == 1 and (box.top + box.left) % 128 == 0:
            (folder := tmp_path / "patches" / TRUTH_NAMES[values[0]]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(slide.read(box)).save(folder / f"{box.top}-{box.left}.png")
    model = mp.fit_patches(tmp_path / "patches", mpp=0.8, settings=mp.Settings(method="polarnet"))
    assert all(
        row.class_name == row.path.parent.name
        for row in mp.predict_patches(model, tmp_path / "patches", tmp_path, mpp=0.8)
    )
    assert np.mean(recalls(whole(model, slide), np.array([0, 3, 2, 1])[truth])) > 0.8


@pytest.mark.parametrize("step", [1, 2, 8, 16, 32, 64])
def test_a_block_mask_reads_as_the_array_that_was_written(step):
    grid = CellGrid((1100, 1300), 32)
    expected, mask = np.random.default_rng(0).integers(0, 5, (1536, 1536), np.uint8), BlockMask(grid)
    for block in np.ndindex(3, 3):
        mask.write(block, expected[Box.of_tile(*block, 512, 512).slices])
    assert np.array_equal(read_whole(mask, step), expected[:1100:step, :1300:step])
