from dataclasses import replace

import pytest
import shapely

import napari_multiproto as mp
from napari_multiproto.annotations.patches import patches_by_class
from napari_multiproto.errors import AnnotationError
from napari_multiproto.slide import Slide

from .helpers import feature, imported, write_json

SQUARE = shapely.box(100, 100, 200, 200)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "wrap", [lambda one: one, lambda one: [one], lambda one: {"type": "FeatureCollection", "features": [one]}]
)
def test_every_envelope_and_encoding(tmp_path, slide, wrap, encoding):
    path = write_json(tmp_path / "a.json", wrap(feature(SQUARE, "Nécrose")), encoding=encoding)
    project = mp.Project().with_annotations(slide, path)
    assert [each.name for each in project.classes] == ["Nécrose"]
    assert project.slides[0].marks[0].geometry.equals(SQUARE)


def test_colours_carry_over_and_near_names_are_one_class(tmp_path, slide):
    classes = [
        {"name": "Tumor", "colorRGB": -3670016},
        {"name": " tumor "},
        {"names": ["A", "B"], "color": [1, 2, 3]},
    ]
    path = write_json(tmp_path / "a.json", [feature(SQUARE, classification=each) for each in classes])
    found = mp.Project().with_annotations(slide, path).classes
    assert [(each.name, each.color) for each in found] == [("A: B", "#010203"), ("Tumor", "#c80000")]


def test_a_small_object_inside_a_large_one_wins_whatever_their_order(tmp_path, slide):
    path = write_json(tmp_path / "a.json", [feature(SQUARE, "inner"), feature(SQUARE.buffer(90), "outer")])
    painting = mp.Project().with_annotations(slide, path).slides[0].painting
    assert (painting.class_at(150, 150), painting.class_at(50, 150)) == (1, 2)


def test_what_is_skipped_is_counted(tmp_path, slide):
    bow_tie = shapely.Polygon([(0, 0), (50, 50), (50, 0), (0, 50)])
    features = [
        feature(bow_tie, "a"),
        feature(SQUARE),
        feature(SQUARE, "Positive", objectType="cell"),
        feature(shapely.box(9e4, 9e4, 9.1e4, 9.1e4), "a"),
    ]
    annotations, notes = imported(write_json(tmp_path / "a.json", features), slide)
    assert [each.geometry.area for each in annotations] == [1250]
    for note, reason in zip(notes, ("without a class", "detections", "another slide"), strict=True):
        assert "skipped 1" in note
        assert reason in note


def test_qupath_counts_from_the_scanned_area_in_both_directions(tmp_path, slide, model):
    shifted = Slide(slide.path, replace(slide.source, origin=(300, 40)), slide.fingerprint, None)
    (annotation,), _ = imported(write_json(tmp_path / "a.json", feature(SQUARE, "a")), shifted)
    assert annotation.geometry.bounds == (400, 140, 500, 240)
    plain, moved = (mp.predict(model, each, tmp_path / str(id(each))).geojson for each in (slide, shifted))
    assert plain.read_bytes() != moved.read_bytes()
    assert imported(plain, slide) == imported(moved, shifted)


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"type": "Feature", "geom',
        "[]",
        "42",
        '{"a": 1}',
        "[" * 100_000,
        '{"type":"Feature","geometry":{"type":"Point","coordinates":[NaN,1]},"properties":{"name":"a"}}',
        '{"type": "Feature", "geometry": {"type": "Blob"}, "properties": {"name": "a"}}',
    ],
    ids=lambda text: text[:20],
)
def test_bad_files_get_a_message_that_names_them(tmp_path, slide, text):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(AnnotationError, match=r"mine\.json"):
        mp.Project().with_annotations(slide, tmp_path / "mine.json")


def test_real_qupath_files(data, slide):
    huge = Slide(slide.path, slide.source, slide.fingerprint, None)
    huge.shape = (100_000, 100_000)
    for path in sorted((data / "annotations/qupath").glob("qupath*")):
        annotations, _ = imported(path, huge)
        assert all(each.geometry.is_valid and each.geometry.buffer(each.radius).area for each in annotations)


def test_patch_folders_may_hold_stray_files(tmp_path):
    for name in ("a/1.PNG", "a/Thumbs.db", "a/._1.png", "b/deep/2.jpg", ".hidden/3.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = {each.name: [path.name for path in paths] for each, paths in patches_by_class(tmp_path).items()}
    assert found == {"a": ["1.PNG"], "b": ["2.jpg"]}
