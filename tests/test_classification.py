import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import napari_multiproto as mp
from napari_multiproto import pipeline
from napari_multiproto.geometry import Box
from napari_multiproto.mask import PENDING, read_whole
from napari_multiproto.methods.tiles import Tiles
from napari_multiproto.progress import drain
from napari_multiproto.prototypes.classifier import Classifier
from napari_multiproto.prototypes.tiles import TileWindows
from napari_multiproto.workspace import Workspace

from .helpers import TRUTH_NAMES, deep_point, exported_labels, recalls, write_patches, write_pyramid


def accuracy(model, slide, truth, folder):
    return min(recalls(exported_labels(mp.predict(model, slide, folder).record, truth.shape), truth))


@pytest.mark.parametrize("settings", [{}, {"k": 1}, {"embedder": "fast@0.5"}], ids=str)
def test_the_sample_is_classified(tmp_path, project, slide, truth, settings):
    assert accuracy(mp.fit(project.with_settings(**settings)), slide, truth, tmp_path) > 0.8


def test_one_dab_a_class_beside_a_huge_region(tmp_path, slide, truth):
    project = mp.Project()
    for name in TRUTH_NAMES[1:]:
        project = project.with_class(name)
        project = project.with_marks(
            slide, mp.Mark.stroke(project.classes[-1].id, [deep_point(truth, name)], 2)
        )
    stroma = shapely.multipoints(np.argwhere(truth[::16, ::16] == 2)[:, ::-1] * 16).buffer(12).buffer(-70)
    assert accuracy(mp.fit(project.with_marks(slide, mp.Mark(2, stroma))), slide, truth, tmp_path) > 0.7


def test_a_model_carries_over_to_another_pixel_size(tmp_path, model, slide_path, truth):
    size = tuple(round(side * 0.8 / 0.46) for side in truth.shape[::-1])
    finer = np.asarray(Image.fromarray(tifffile.imread(slide_path)).resize(size, Image.Resampling.LANCZOS))
    finer_truth = np.asarray(Image.fromarray(truth).resize(size, Image.Resampling.NEAREST))
    assert accuracy(model, write_pyramid(tmp_path / "a.tif", finer, 0.46), finer_truth, tmp_path) > 0.8


def test_a_model_fitted_on_patches_works_on_slides(tmp_path, slide, truth):
    write_patches(tmp_path / "patches", slide, truth)
    model = mp.fit_patches(tmp_path / "patches", mpp=0.8)
    assert accuracy(model, slide, truth, tmp_path) > 0.8
    rows = mp.predict_patches(model, tmp_path / "patches", tmp_path, mpp=0.8)
    assert all(row.class_name == row.path.parent.name and 0.25 < row.confidence <= 1 for row in rows)


@pytest.mark.parametrize("tile_um", [32, 100, 512])
def test_pooling_scores_equals_classifying_each_tiles_own_embedding(project, slide, tile_um):
    workspace = Workspace()
    model = drain(pipeline.fit(project.with_settings(tile_um=tile_um), workspace))
    labels = drain(Tiles().label(model, slide, mp.Project().entry(slide).painting, workspace, None)).labels
    features = drain(workspace.features(slide, mp.Settings()))
    vectors = TileWindows(features, np.flatnonzero(features.tissue), tile_um).vectors()
    assert (
        Classifier.from_arrays(model.arrays).classify(vectors, model.settings.unsure)[0]
        == labels[features.tissue]
    ).mean() > 0.999
    assert not labels[~features.tissue].any()


def test_the_result_depends_on_neither_view_nor_cache_nor_memory(cold_cache, project, slide):
    warm = Workspace()
    runs = [
        (warm, Box(1500, 2000, 1600, 2100)),
        (warm, Box(0, 0, 99, 99)),
        (Workspace(memory_bytes=300_000), None),
    ]
    masks = [
        read_whole(drain(pipeline.classify(project, slide, each, lambda view=view: view))[1])
        for each, view in runs
    ]
    assert all(np.array_equal(masks[0], each) for each in masks[1:])
    assert PENDING not in masks[0]


def test_a_model_fitted_stroke_by_stroke_equals_one_fitted_at_once(slide):
    fine, workspace = mp.open_slide(slide.path, 2.0), Workspace()  # more cells than a class has supports
    project = mp.Project().with_class().with_class().with_marks(fine, mp.Mark.stroke(2, [(900, 300)], 90))
    for class_id, y in ((1, 700), (1, 1200), (2, 1300), (mp.ERASER, 750), (1, 1700)):
        project = project.with_marks(fine, mp.Mark.stroke(class_id, [(300, y), (2500, y)], 120))
        model = drain(pipeline.fit(project, workspace))
    assert model.to_bytes() == mp.fit(project).to_bytes()


def test_long_strokes_on_a_cold_slide_get_an_early_answer(cold_cache, slide):
    marks = [
        mp.Mark.stroke(1 + row % 2, [(200, y), (2600, y)], 9) for row, y in enumerate(range(300, 1900, 400))
    ]
    fine = mp.open_slide(slide.path, 2.0)  # many more blocks
    project, workspace = mp.Project().with_class().with_class().with_marks(fine, *marks), Workspace()
    steps = pipeline.classify(project, fine, workspace, lambda: Box(0, 0, 2048, 2816))
    first = next(progress for progress in steps if progress.partial)
    labels = first.partial.labels
    assert (labels == PENDING).sum() > 2 * np.isin(labels, (1, 2)).sum() > 0


def test_brushed_glass_is_kept_and_strokes_win(project, slide, truth):
    in_tumour, fat = deep_point(truth, "Tumour"), project.classes[0]
    marked = project.with_marks(
        slide, mp.Mark.stroke(fat.id, [(60, 60)], 3), mp.Mark.stroke(fat.id, [in_tumour], 30)
    )
    labels = read_whole(drain(pipeline.classify(marked, slide, Workspace()))[1])
    assert labels[1, 1] == labels[int(in_tumour[1] // 40), int(in_tumour[0] // 40)] == fat.id
    assert labels[0, 0] == 0


def test_each_class_may_come_from_another_slide(tmp_path, slide, truth):
    mirrored = mp.open_slide(write_pyramid(tmp_path / "b.tif", tifffile.imread(slide.path)[:, ::-1], 0.8))
    project = mp.Project().with_class("Tumour").with_class("Fat")
    project = project.with_marks(slide, mp.Mark.stroke(1, [deep_point(truth, "Tumour")], 90))
    project = project.with_marks(mirrored, mp.Mark.stroke(2, [deep_point(truth[:, ::-1], "Fat")], 90))
    first, second = mp.predict_project(project, tmp_path)
    for results, expected in ((first, truth), (second, truth[:, ::-1])):
        labels = exported_labels(results.record, truth.shape)
        assert min((labels[expected == value] == value).mean() for value in (1, 4)) > 0.9
