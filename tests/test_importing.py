import gzip
import json
import zipfile

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import napari_multiproto as mp
from napari_multiproto.annotations import imported as limits
from napari_multiproto.errors import AnnotationError
from napari_multiproto.geometry import Box
from napari_multiproto.slide import Slide

from .helpers import feature, imported, write_json

SQUARE = [(100, 100), (300, 100), (300, 300), (100, 300)]


def asap(points, kind="Polygon", group="Tumour", mark="."):
    rows = "".join(
        f'<Coordinate Order="{at}" X="{x}{mark}0" Y="{y}{mark}0"/>' for at, (x, y) in enumerate(points)
    )
    head = f'<Annotation Name="Annotation 1" Type="{kind}" PartOfGroup="{group}">'
    return f"{head}<Coordinates>{rows}</Coordinates></Annotation>"


def region(points, kind=0, negative=0, text=""):
    rows = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    return (
        f'<Region Type="{kind}" NegativeROA="{negative}" Text="{text}"><Vertices>{rows}</Vertices></Region>'
    )


def names_at(project, *points):
    names = {0: None} | {each.id: each.name for each in project.classes}
    return [names[project.slides[0].painting.class_at(*each)] for each in points]


@pytest.mark.parametrize(("mark", "encoding"), [(".", "utf-8"), (",", "utf-8-sig"), (".", "utf-16")])
def test_asap(tmp_path, slide, caplog, mark, encoding):
    shapes = (
        asap(SQUARE, mark=mark),
        asap([(500, 500)], "Dot", " tumour", mark),
        asap([(600, 600), (700, 600), (650, 700)], "PointSet", "Nécrose", mark),
        asap(SQUARE, group="None"),
        asap(SQUARE[:2], "Measurement"),
    )
    groups = "".join(f'<Group Name="{each}" Color="#FF0000"/>' for each in ("Tumour", "Nécrose"))
    groups = f"<AnnotationGroups>{groups}</AnnotationGroups>"
    text = f"<ASAP_Annotations><Annotations>{''.join(shapes)}</Annotations>{groups}</ASAP_Annotations>"
    (path := tmp_path / "a.XML").write_text(text, encoding)
    project = mp.Project().with_annotations(slide, path)
    assert names_at(project, (200, 200), (500, 500), (700, 600), (650, 640)) == [
        "Tumour",
        "Tumour",
        "Nécrose",
        None,
    ]
    assert project.classes[0].color == "#ff0000" != project.classes[1].color
    assert "skipped 1 measurements" in caplog.text
    assert "skipped 1 without a class" in caplog.text


def test_imagescope_with_negative_regions(tmp_path, slide, caplog):
    first = (
        region(np.multiply(SQUARE, 3) - 200),
        region([(200, 200), (600, 600)], kind=2, negative=1),
        region(np.add(SQUARE, 600) // 2),
        region(SQUARE[:2], kind=4),
    )
    second = region([(900, 900), (990, 990)], 1, text="Fat") + region(np.add(SQUARE, 1000))
    (path := tmp_path / "a.xml").write_text(
        f'<Annotations MicronsPerPixel="0.25"><Annotation Name="Tumour" LineColor="33023">{"".join(first)}'
        f'</Annotation><Annotation Id="2" Name="">{second}</Annotation></Annotations>'
    )
    project = mp.Project().with_annotations(slide, path)
    points = (120, 120), (210, 210), (250, 400), (400, 400), (950, 950), (1200, 1200)
    assert names_at(project, *points) == ["Tumour", "Tumour", None, "Tumour", "Fat", "Layer 2"]
    assert project.classes[-1].color == "#ff8000"
    assert "rulers" in caplog.text
    assert "another slide" in caplog.text


def test_real_xml_files(data, slide):
    huge = Slide(slide.path, slide.source, slide.fingerprint, None)
    huge.shape = (200_000, 200_000)
    for path in (data / "annotations/asap").glob("CMU*"):
        assert {"benign", "malignant"} <= {each.name for each in imported(path, huge)[0]}
    (path,) = (data / "annotations/imagescope").iterdir()
    areas = [each.geometry.area for each in imported(path, huge)[0] if each.name == "CaP"]
    assert areas == pytest.approx([641099844.1, 29046449.6], rel=0.01)  # as the file itself states
    with pytest.raises(AnnotationError, match="another slide"):
        imported(path, slide)


BOMB = '<!DOCTYPE a [<!ENTITY a "aaaa">' + "".join(
    f'<!ENTITY {"a" * (n + 1)} "{f"&{chr(97) * n};" * 10}">' for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{BOMB}]><Annotations>&{'a' * 12};</Annotations>", "entities"),
        ("<a>" * 100_000, "nested"),
        ("<svg/>", "neither"),
        ("<Annotations><Annotation", "truncated"),
        (f"<ASAP_Annotations>{asap([('x', 1)])}</ASAP_Annotations>", "damaged"),
    ],
    ids=lambda each: each[:12],
)
def test_bad_xml(tmp_path, slide, text, cause):
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(AnnotationError, match=cause):
        imported(tmp_path / "a.xml", slide)


def test_compressed_and_nested_geojson_and_qupaths_starred_classes(tmp_path, slide):
    inner = [feature(shapely.Polygon(SQUARE), "Tumour"), feature(shapely.box(400, 400, 500, 500), "Ignore*")]
    text = json.dumps(feature(shapely.box(0, 0, 900, 900), "Region*", childObjects=inner))
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", text)
    for name in ("a.geojson.gz", "a.zip"):
        project = mp.Project().with_annotations(slide, tmp_path / name)
        assert [(each.name, each.background) for each in project.classes] == [
            ("Ignore*", True),
            ("Tumour", False),
        ]


def test_limits(tmp_path, slide, monkeypatch):
    many = write_json(tmp_path / "a.json", [feature(shapely.Point(at, 9), f"cell {at}") for at in range(70)])
    with pytest.raises(AnnotationError, match="70 classes"):
        imported(many, slide)
    for name in ("MAX_IMPORTED_VERTICES", "MAX_FILE_VERTICES"):
        monkeypatch.setattr(limits, name, 50)
        with pytest.raises(AnnotationError, match="50 vertices"):
            imported(many, slide)


COLOURS = np.array([[255, 255, 255], [200, 0, 0], [0, 200, 0], [0, 0, 200], [9, 9, 99]], np.uint8)


def with_palette(labels):
    (image := Image.fromarray(labels)).putpalette(COLOURS.tobytes())
    return image


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("grey.png", lambda path, labels: Image.fromarray(labels * 50).save(path)),
        ("palette.png", lambda path, labels: with_palette(labels).save(path)),
        ("colours.PNG", lambda path, labels: Image.fromarray(COLOURS[labels]).save(path)),
        (
            "wide.tif",
            lambda path, labels: tifffile.imwrite(path, labels.astype("u4") * 70_000, tile=(64, 64)),
        ),
        ("float.tif", lambda path, labels: tifffile.imwrite(path, labels.astype("f4"))),
    ],
)
def test_other_programs_masks(tmp_path, slide, truth, name, write):
    write(tmp_path / name, labels := truth[::8, ::8].copy())
    painted = (
        mp.Project()
        .with_annotations(slide, tmp_path / name)
        .slides[0]
        .painting.rasterise(Box.of_shape(labels.shape), 8)
    )
    assert len({*zip(labels.ravel(), painted.ravel(), strict=True)}) == len(np.unique(painted)) == 5
    assert not painted[labels == 0].any()


def test_names_beside_a_mask(tmp_path, slide, truth):
    with_palette(truth[::8, ::8].copy()).save(tmp_path / "a.mask.png")
    write_json(tmp_path / "a.json", {"classes": {"0": "Glass", "1": "Tumour"}}, encoding="utf-8-sig")
    project = mp.Project().with_annotations(slide, tmp_path / "a.mask.png")
    assert names_at(project, (5, 5), (800, 750)) == ["Glass", "Tumour"]
    assert project.classes[-1].color == "#c80000"


def test_what_is_not_this_slides_mask(tmp_path, slide):
    Image.fromarray(np.ones((100, 300), np.uint8)).save(tmp_path / "a.png")
    for path, cause in (
        (tmp_path / "a.png", "another slide"),
        (slide.path, "JPEG"),
        (tmp_path / "a.jpg", "JPEG"),
    ):
        with pytest.raises(AnnotationError, match=cause):
            imported(path, slide)
    with pytest.raises(AnnotationError, match="not a mask of classes"):
        mp.Project().with_mask(slide, np.arange(8 * 11).reshape(8, 11))


@given(arrays(np.uint8, (8, 11), elements=st.integers(0, 3), fill=st.nothing()).filter(np.any))
def test_a_mask_comes_back_from_its_polygons(slide, labels):
    start = mp.Project().with_class("a").with_class("b").with_class("c")
    project = start.with_mask(slide, labels, {1: "A", 2: "b ", 3: "c"})
    assert np.array_equal(project.slides[0].painting.rasterise(Box.of_shape(labels.shape), 256), labels)


def test_a_mask_larger_than_a_block_comes_back(slide, truth):
    names = dict(enumerate("abcd", 1))
    assert np.array_equal(
        mp.Project()
        .with_mask(slide, truth, names)
        .slides[0]
        .painting.rasterise(Box.of_shape(truth.shape), 1),
        truth,
    )


def test_a_speckled_mask_makes_few_marks_and_survives_saving(tmp_path, slide):
    labels = np.random.default_rng(0).integers(0, 4, (128, 176), np.uint8)
    mp.save_project(mp.Project().with_mask(slide, labels), tmp_path / "a.mproject")
    entry = mp.load_project(tmp_path / "a.mproject").slides[0]
    assert len(entry.marks) < 800
    assert np.array_equal(entry.painting.rasterise(Box.of_shape(labels.shape), 16), labels)
