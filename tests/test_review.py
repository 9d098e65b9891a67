import csv
import json

import numpy as np
import pytest
import shapely
from PIL import Image
from sklearn import metrics

import napari_multiproto as mp
from napari_multiproto import pipeline
from napari_multiproto.annotations.classes import with_unsure
from napari_multiproto.errors import AnnotationError
from napari_multiproto.export.accuracy import Accuracy
from napari_multiproto.mask import ArrayMask
from napari_multiproto.methods import profiles_of
from napari_multiproto.methods.profiles import Profiles
from napari_multiproto.progress import drain
from napari_multiproto.review.holding_out import held_out_chances, stroke_folds, support_table
from napari_multiproto.review.overlay import doubtful_spot, live_areas
from napari_multiproto.review.patches import explain, suggestions, support_groups
from napari_multiproto.workspace import Workspace

from .helpers import TRUTH_NAMES, deep_point, write_patches

METHODS = pytest.mark.parametrize("method", ["prototypes", "polarnet"])
WORKSPACE = Workspace()


def test_scores_agree_with_scikit_learn(project):
    truth, predicted = np.random.default_rng(0).integers(1, 5, (2, 300))
    accuracy = Accuracy.of(project.classes, truth, predicted, "")
    assert [each.f1 for each in accuracy.scores] == pytest.approx(
        metrics.f1_score(truth, predicted, average=None)
    )
    assert accuracy.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert np.array_equal(accuracy.confusion, metrics.confusion_matrix(truth, predicted))


def test_no_fit_sees_a_held_out_stroke_or_its_neighbours(project, slide, truth, monkeypatch):
    x, y = deep_point(truth, "Tumour")
    touching = [
        mp.Mark.stroke(class_id, [(x - 99, y + dy), (x + 99, y + dy)], 20)
        for class_id, dy in ((4, 0), (4, 60), (3, 120))
    ]
    profiles = profiles_of(project.with_marks(slide, *touching), Workspace())
    table, trained, fit = drain(support_table(profiles)), [], Profiles.fit

    def spy(self, scanner, marked, unlabelled):
        trained.append({row.tobytes() for each in marked[scanner].values() for row in each.supports})
        return fit(self, scanner, marked, unlabelled)

    monkeypatch.setattr(Profiles, "fit", spy)
    drain(held_out_chances(profiles, table, folds := stroke_folds(profiles, table)))
    for fold, seen in zip(np.unique(folds), trained, strict=True):
        used = np.array([row.astype(np.float16).tobytes() in seen for row in table.vectors])
        assert np.abs(table.places[used][:, None] - table.places[folds == fold]).max(2).min() > 96 / 0.8


def test_one_stroke_a_class_is_too_few_to_tell(slide, truth):
    project = mp.Project().with_class().with_class()
    marks = [
        mp.Mark.stroke(index, [deep_point(truth, name)], 90) for index, name in ((1, "Fat"), (2, "Tumour"))
    ]
    accuracy = mp.evaluate(None, project.with_marks(slide, *marks))
    assert (accuracy.headline, accuracy.confusion.sum()) == ("Accuracy: too few to tell.", 0)


def test_several_slides_are_held_out_whole(project, other):
    accuracy = mp.evaluate(None, project.with_annotations(other.slide, other.strokes))
    assert "Each of 2 slides" in accuracy.basis
    assert accuracy.balanced_accuracy > 0.7


@METHODS
def test_evaluate_never_scores_a_model_on_its_own_supports(
    tmp_path, project, slide_path, strokes_path, other, multiproto, method
):
    mp.fit(project.with_settings(method=method)).save(model := tmp_path / "a.mproto")
    status, output = multiproto("evaluate", model, slide_path, strokes_path, "-o", tmp_path)
    assert (status, "fitted anew" in output, "Whole strokes" in output) == (0, True, True)
    output = multiproto(
        "evaluate", model, slide_path, strokes_path, other.slide.path, other.strokes, "-o", tmp_path
    )[1]
    assert "Left out: 1" in output
    assert Image.open(tmp_path / "evaluation.png").width > 600
    record = json.loads((tmp_path / "evaluation.json").read_text())
    rows = list(csv.reader((tmp_path / "confusion.csv").read_text("utf-8-sig").splitlines()))
    assert [[int(each) for each in row[1:]] for row in rows[1:]] == record["confusion"]


def test_evaluating_patches(tmp_path, slide, truth, other):
    write_patches(tmp_path / "a", slide, truth, "a")
    model = mp.fit_patches(tmp_path / "a", mpp=0.8)
    with pytest.raises(AnnotationError, match="would flatter"):
        mp.evaluate_patches(model, tmp_path / "a", mpp=0.8)
    assert mp.evaluate_patches(model, tmp_path / "a", mpp=0.8, slide_pattern="^.").balanced_accuracy is None
    count = write_patches(tmp_path / "a", other.slide, other.truth, "b")
    assert mp.evaluate_patches(model, tmp_path / "a", mpp=0.8, slide_pattern="^.").confusion.sum() == count


def test_names_stay_text_in_an_evaluation(tmp_path, project):
    mp.evaluate(None, project.with_class_changed(1, name=r"=$\bad{$"), tmp_path)
    assert (tmp_path / "confusion.csv").read_text("utf-8-sig").count("'=$") == 2


@METHODS
def test_a_mislabelled_stroke_is_flagged_and_can_be_removed(project, slide, truth, method):
    project, place = project.with_settings(method=method), (1500.0, 1750.0)
    assert TRUTH_NAMES[truth[1750, 1500]] == "Stroma"
    spoilt = project.with_marks(slide, mp.Mark.stroke(4, [place], 50))
    flagged, groups = drain(support_groups(profiles_of(spoilt, WORKSPACE), 4))
    assert (groups[0].prototype, max(flagged, key=flagged.get), groups[0].patches[0].looks_like) == (
        None,
        4,
        3,
    )
    assert all(np.hypot(each.x - place[0], each.y - place[1]) < 60 for each in groups[0].patches)
    patch = groups[0].patches[0]
    cleaned = spoilt.without_support(patch.slide, 4, patch.x, patch.y, None)
    assert drain(pipeline.fit(cleaned, WORKSPACE)).digest == drain(pipeline.fit(project, WORKSPACE)).digest


@METHODS
def test_an_explanation_and_the_suggestions_agree_with_the_tissue(project, slide, truth, method):
    profiles, names = (
        profiles_of(project.with_settings(method=method), WORKSPACE),
        {each.id: each.name for each in project.classes},
    )
    patch, classes, nearest = drain(explain(profiles, slide, *deep_point(truth, "Tumour")))
    assert {names[each.class_id] for each in (patch, classes[0], nearest[0])} == {"Tumour"}
    assert classes[0].distance == min(each.distance for each in classes)
    assert sum(each.probability for each in classes) == pytest.approx(1, abs=1e-4)
    offered = drain(suggestions(profiles, slide))
    assert {each.class_id for each in offered} == set(names)
    assert (
        np.mean([TRUTH_NAMES[truth[int(each.y), int(each.x)]] == names[each.class_id] for each in offered])
        > 0.6  # some are at borders, where the truth of one pixel says little
    )


def test_live_areas_equal_the_export_and_regions_add_up(tmp_path, project, slide):
    _, mask = drain(pipeline.classify(project, slide, WORKSPACE))
    classes = with_unsure(project.classes)
    assert (whole := live_areas(mask, slide, classes)) == mp.predict_project(project, tmp_path)[0].areas
    halves = (
        shapely.Polygon([(0, 0), (2816, 0), (0, 2048)]),
        shapely.Polygon([(2816, 2048), (2816, 0), (0, 2048)]),
    )
    summed = np.sum(
        [[each.area_mm2 for each in live_areas(mask, slide, classes, half)] for half in halves], 0
    )
    assert summed == pytest.approx([each.area_mm2 for each in whole], abs=0.005)
    assert mask.confidence[mask.labels == 0].max() == 0


def test_doubtful_spots_come_worst_first_and_then_run_out():
    confidence = np.full((60, 60), 255, np.uint8)
    confidence[9:12, 9:12], confidence[39:42, 49:52], confidence[50:, :20] = 160, 130, 0
    cells, visited = ArrayMask(np.ones((60, 60), np.uint8), 10, confidence), []
    while spot := doubtful_spot(cells, visited):
        visited.append(spot)
    assert visited == [(505, 405), (105, 105)]
