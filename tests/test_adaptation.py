import json
import shutil

import numpy as np
import pytest
import shapely

import napari_multiproto as mp
from napari_multiproto.annotations.patches import slide_ids
from napari_multiproto.autosave import ProjectFile, earlier_work, project_path_for
from napari_multiproto.errors import AnnotationError, EmbedderError, SlideError
from napari_multiproto.geometry import Box
from napari_multiproto.methods import profiles_of
from napari_multiproto.progress import drain
from napari_multiproto.prototypes.adaptation import Shift, carry_over, estimate_shift, merged, moved
from napari_multiproto.prototypes.fitting import ClassSummary
from napari_multiproto.prototypes.suggestions import suggest
from napari_multiproto.settings import UNSURE_ID
from napari_multiproto.workspace import Workspace

from .helpers import (
    TRUTH_NAMES,
    classifier_of,
    clicked,
    deep_point,
    exported_labels,
    recalls,
    summaries,
    write_patches,
    write_pyramid,
)

RNG = np.random.default_rng(0)
MEANS, SCALE, OFFSET = RNG.normal(3, 1, (4, 40)), RNG.uniform(0.6, 1.5, 40), RNG.normal(0, 2.5, 40)


def tissue(class_index, count, seed, shifted=False):
    vectors = np.random.default_rng((seed, class_index)).normal(MEANS[class_index], 0.5, (count, 40))
    return (vectors * SCALE + OFFSET if shifted else vectors).astype(np.float32)


OLD = summaries(3, *(tissue(each, 60, 0) for each in range(4)))


def accuracy(classes):
    answers = classifier_of(classes).classify(np.vstack([tissue(each, 50, 9, True) for each in range(4)]))
    return (answers.class_ids == np.repeat([1, 2, 3, 4], 50)).mean()


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def test_moving_and_merging_summaries_equals_summarising_the_vectors():
    first, second = tissue(0, 30, 1), tissue(1, 90, 1)
    shift = Shift(SCALE.astype(np.float32), OFFSET.astype(np.float32))
    joined = merged([moved(ClassSummary.of(first, 1), shift), ClassSummary.of(second, 1)], 1)
    whole = np.vstack([first * SCALE + OFFSET, second])
    assert joined.centres[0] == pytest.approx(whole.mean(0), abs=1e-4)
    assert joined.covariance == pytest.approx(np.cov(whole.T, bias=True), abs=1e-3)
    assert joined.context[1] == pytest.approx(whole.var(0), abs=1e-3)


def test_classes_without_clicks_are_carried_over():
    own = {each + 1: ClassSummary.of(tissue(each, 3, 2, True), 3) for each in (0, 1)}
    assert accuracy(OLD) < 0.8
    assert accuracy(carry_over(own, [OLD], None, 3)) > 0.97


def test_a_slide_that_is_mostly_one_class_is_no_shift():
    unlabelled = np.vstack([tissue(0, 900, 3), tissue(1, 20, 3)])
    scale, offset = estimate_shift(OLD, {2: ClassSummary.of(tissue(1, 3, 4), 3)}, unlabelled)
    assert np.abs(MEANS * scale + offset - MEANS).mean() < 0.2


def test_suggestions_take_the_classes_in_turn_and_avoid_what_is_known():
    vectors = np.vstack([tissue(0, 300, 5), *(tissue(each, 10, 5) for each in (1, 2, 3))])
    classifier, truth = classifier_of(OLD), np.repeat([1, 2, 3, 4], [300, 10, 10, 10])
    first = suggest(classifier, vectors, {}, 8)
    assert np.bincount(truth[first]).tolist() == [0, 2, 2, 2, 2]
    known = {each: vectors[first][truth[first] == each] for each in (1, 2, 3, 4)}
    assert not set(first) & set(suggest(classifier, vectors, known, 8))
    assert sorted(suggest(classifier, vectors[:3], {}, 8)) == [0, 1, 2]


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_two_clicks_restore_every_class_and_leave_the_first_scanner_alone(
    tmp_path, project, slide, other, method
):
    model = mp.fit(project.with_settings(method=method))
    before = mp.predict(model, other.slide, tmp_path / "before")
    assert json.loads(before.record.read_text())["unlike_supports"]
    assert min(recalls(exported_labels(before.record, other.truth.shape), other.truth)) < 0.5
    adapted = mp.adapt(model, clicked(mp.Project(), other, "Tumour", "Stroma"))
    assert adapted.scanners == ("Unknown scanner", "Simulated scanner B")
    assert same(adapted.profiles["Unknown scanner"], model.arrays)
    after = mp.predict(adapted, other.slide, tmp_path)
    assert min(recalls(exported_labels(after.record, other.truth.shape), other.truth)) > 0.8
    region = (1000, 700, 400, 300)
    assert np.array_equal(
        mp.predict_region(adapted, slide, *region), mp.predict_region(model, slide, *region)
    )


def test_clicks_in_a_project_reach_their_own_scanner_only(project, model, other):
    both = clicked(project, other, "Tumour", "Fat")
    assert same(mp.fit(both).profiles["Unknown scanner"], model.arrays)
    assert mp.fit(both.without_patches("Simulated scanner B")).digest == model.digest
    stroked = mp.fit(project.with_annotations(other.slide, other.strokes))
    assert len(stroked.scanners) == 2
    assert not same(stroked.arrays, model.arrays)


def test_supports_are_shared_evenly_between_a_scanners_slides(project, other, monkeypatch):
    monkeypatch.setattr("napari_multiproto.methods.tile_supports.SUPPORTS_PER_CLASS", 20)
    both = project.with_marks(other.slide, mp.Mark(3, shapely.box(300, 300, 2500, 1700)))
    both = both.with_scanner(other.slide, " unknown SCANNER")
    examples = drain(profiles_of(both, Workspace()).examples("Unknown scanner"))[3]
    assert np.unique(examples.slides, return_counts=True)[1].tolist() == [10, 10]


def test_a_scanner_with_the_same_metadata_gets_its_own_profile(
    tmp_path, slide, truth, strokes_path, other, multiproto
):
    for name, source in (("a", slide), ("b", other.slide)):
        pixels = source.read(Box.of_shape(source.shape))
        write_pyramid(tmp_path / f"{name}.tif", pixels, 0.8, extratags=[("Model", "s", 0, "Twin", True)])
    multiproto("fit", tmp_path / "a.tif", strokes_path, "-o", path := tmp_path / "m.mproto")
    for turn in range(2):  # the second time adds to the profile of the first
        earlier, path = path, tmp_path / f"{turn}.mproto"
        assert multiproto("adapt", earlier, tmp_path / "b.tif", other.strokes, "-o", path)[0] == 0
        assert mp.Model.load(path).scanners == ("Twin", "Twin 2")
    multiproto("predict", path, tmp_path / "a.tif", tmp_path / "b.tif", "-o", tmp_path)
    assert [json.loads((tmp_path / f"{each}.json").read_text())["model"]["profile"] for each in "ab"] == [
        "Twin",
        "Twin 2",
    ]
    status, output = multiproto("predict", path, tmp_path / "a.tif", "--scanner", "Triplet", "-o", tmp_path)
    assert (status, "“Twin 2”" in output) == (1, True)


def test_adapting_to_patches(tmp_path, model, other, multiproto, caplog):
    write_patches(tmp_path / "all", other.slide, other.truth)
    for name in ("Tumour", "Stroma"):
        (tmp_path / "few" / name.upper()).mkdir(parents=True)
        for path in sorted((tmp_path / "all" / name).iterdir())[::8]:
            shutil.copy(path, tmp_path / "few" / name.upper())
    model.save(old := tmp_path / "old.mproto")
    command = "adapt", old, "--patches", tmp_path / "few", "--slide-mpp", 0.8, "-o", tmp_path / "new.mproto"

    def right():
        rows = mp.predict_patches(mp.Model.load(tmp_path / "new.mproto"), tmp_path / "all", tmp_path, mpp=0.8)
        return np.mean([row.class_name == row.path.parent.name for row in rows])

    assert multiproto(*command, "--unlabelled", tmp_path / "all")[0] == 0
    assert right() > 0.95
    assert multiproto(*command, "--new-supports-only", "--scanner", "B")[0] == 0
    assert [each.name for each in mp.Model.load(tmp_path / "new.mproto").for_scanner("b").classes] == [
        "Stroma",
        "Tumour",
    ]
    assert "will never get: “Fat”, “Lymphocytes”" in caplog.text


def test_what_cannot_be_adapted_is_refused(model, project, other):
    with pytest.raises(AnnotationError, match="None of the classes"):
        mp.adapt(
            model,
            mp.Project().with_class("Nerve").with_marks(other.slide, mp.Mark.stroke(1, [(900, 900)], 9)),
        )
    with pytest.raises(EmbedderError, match="other weights"):
        mp.adapt(
            mp.Model(model.classes, model.settings, "0" * 64, model.profiles), clicked(project, other, "Fat")
        )
    with pytest.raises(mp.MultiprotoError, match="fixes the method, the embedder"):
        mp.Project().with_model(model).with_settings(embedder="accurate")
    with pytest.raises(mp.MultiprotoError, match="two or more classes"):
        mp.adapt(model, clicked(mp.Project(), other, "Fat"), new_supports_only=True)


def test_a_model_joins_a_project_by_class_name(model, slide):
    project = mp.Project().with_class("Nerve").with_class("tumour").with_model(model)
    names = [{each.id: each.name.lower() for each in source.classes} | {0: ""} for source in (project, model)]
    ours, theirs = (
        mp.predict_region(each, slide, 600, 600, 1600, 40, unsure=0)[0] for each in (mp.fit(project), model)
    )
    assert [names[0][each] for each in ours] == [names[1][each] for each in theirs]
    assert 2 not in mp.predict_region(mp.fit(project.without_class(2)), slide, 600, 600, 1600, 40)


def test_a_project_keeps_its_model_patches_and_scanners(tmp_path, model, other):
    project = clicked(mp.Project().with_model(model), other, "Fat", "Stroma").with_scanner(
        other.slide, "Lab 2"
    )
    project = project.with_slide_changed(other.slide, measured=(shapely.box(0, 0, 9, 9),))
    mp.save_project(project, tmp_path / "a.mproject")
    again = mp.load_project(tmp_path / "a.mproject")
    assert (again.patch_count("Lab 2"), again.slides[0].measured) == (2, project.slides[0].measured)
    mp.fit(again).save(tmp_path / "a.mproto")
    assert mp.Model.load(tmp_path / "a.mproto").digest == mp.fit(project).digest
    assert other.slide.path.stem.encode() not in (tmp_path / "a.mproto").read_bytes()


def test_moved_slides_are_relinked_together(tmp_path, slide, other):
    (old := tmp_path / "old").mkdir()
    project = mp.Project()
    for each in (slide, other.slide):
        project = project.with_slide(mp.open_slide(shutil.copy(each.path, old)))
    new = old.rename(tmp_path / "new")
    with pytest.raises(SlideError, match="relink"):
        project.slides[1].open()
    with pytest.raises(SlideError, match="content differs"):
        project.relinked(write_pyramid(new / "x.tif", np.zeros((64, 64, 3), np.uint8)))
    assert [each.open().path.parent for each in project.relinked(new / slide.path.name).slides] == [new, new]


def test_a_slide_brings_its_earlier_marks_into_a_project(project, slide):
    ProjectFile(project_path_for(slide)).save(project)
    joined = mp.Project().with_class("TUMOUR").with_work_from(earlier_work(slide), slide)
    names = [
        [
            next(each.name.lower() for each in source.classes if each.id == mark.class_id)
            for mark in source.slides[0].marks
        ]
        for source in (joined, project)
    ]
    assert names[0] == names[1]


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_ink_is_unsure_and_its_area_is_reported_apart(tmp_path, project, slide, truth, method):
    pixels, (x, y) = slide.read(Box.of_shape(slide.shape)), map(int, deep_point(truth, "Stroma"))
    pixels[y - 150 : y + 150, x - 150 : x + 150] //= np.array([4, 1, 3], np.uint8)
    inked, model = (
        write_pyramid(tmp_path / "ink.tif", pixels, 0.8),
        mp.fit(project.with_settings(method=method)),
    )
    results = mp.predict(model, inked, tmp_path)
    assert results.areas[-1].class_name == "Unsure"
    assert results.areas[-1].area_mm2 == pytest.approx(0.24**2, rel=0.8)
    assert (mp.predict_region(model, inked, x - 100, y - 100, 200, 200) == UNSURE_ID).all()
    assert UNSURE_ID not in mp.predict_region(model, inked, x - 100, y - 100, 200, 200, unsure=0)
    assert "Unsure" not in [
        each.name for each in mp.Project().with_annotations(mp.open_slide(inked), results.geojson).classes
    ]


def test_an_unbrushed_class_is_unsure_more_as_the_sensitivity_rises(project, slide, truth):
    model = mp.fit(project.without_class(2))
    assert "Lymphocytes" not in [each.name for each in model.classes]
    found = [
        mp.predict_region(model, slide, 0, 0, *truth.shape[::-1], unsure=each) == UNSURE_ID
        for each in (0.1, 0.5, 1)
    ]
    assert found[1][truth == TRUTH_NAMES.index("Lymphocytes")].mean() > 0.6
    assert found[1][truth == TRUTH_NAMES.index("Tumour")].mean() < 0.03
    assert found[0].sum() < found[1].sum() < found[2].sum()


def test_a_class_of_the_users_may_be_called_unsure(tmp_path, project):
    (results,) = mp.predict_project(project.with_class_changed(1, name="unsure"), tmp_path)
    assert [each.class_name for each in results.areas][::4] == ["unsure", "Unsure 2"]


def test_slide_patterns(tmp_path):
    paths = [tmp_path / "s1_a.png", tmp_path / "s22_b.png"]
    assert (slide_ids(paths, r"s(\d+)_"), slide_ids(paths, r"s\d+")) == (["1", "22"], ["s1", "s22"])
    for pattern, message in (("(", "not a regular expression"), ("_a", "finds nothing in s22_b.png")):
        with pytest.raises(AnnotationError, match=message):
            slide_ids(paths, pattern)
