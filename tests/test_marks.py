import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_multiproto import ERASER, Mark
from napari_multiproto.annotations.marks import Painting
from napari_multiproto.geometry import Box

AREA = Box(0, 0, 120, 120)
points = st.tuples(st.floats(-10, 130), st.floats(-10, 130))
strokes = st.builds(
    Mark.stroke, st.integers(0, 3), st.lists(points, min_size=1, max_size=5), st.floats(1.5, 15)
)


@given(st.lists(strokes, max_size=6))
def test_later_marks_cover_earlier_ones(marks):
    centres = shapely.points(*(np.mgrid[:120, :120][::-1] + 0.5))
    expected, on_an_edge = np.zeros(AREA.shape, np.uint8), np.zeros(AREA.shape, bool)
    for mark in marks:
        distance = shapely.distance(mark.geometry, centres)
        expected[distance < mark.radius] = mark.class_id
        on_an_edge |= np.abs(distance - mark.radius) < 1  # a sliver takes the pixels that it runs through
    assert np.array_equal(Painting(marks).rasterise(AREA, 1)[~on_an_edge], expected[~on_an_edge])


@given(
    st.lists(strokes, max_size=5), st.sampled_from([0.5, 1, 2.5, 16]), st.integers(0, 60), st.integers(0, 60)
)
def test_a_window_equals_that_crop_of_the_whole(marks, downsample, top, left):
    window, painting = Box(top, left, top + 33, left + 41), Painting(marks)
    assert np.array_equal(
        painting.rasterise(window, downsample), painting.rasterise(AREA, downsample)[window.slices]
    )


@given(st.lists(strokes, max_size=6))
def test_painting_stroke_by_stroke_with_undo_equals_painting_at_once(marks):
    counts = [*range(len(marks) + 1), *range(len(marks) // 2, len(marks) + 1)]
    paintings = [Painting(marks[:count]) for count in counts]  # each builds on the one before
    for count, painting in zip(counts, paintings, strict=True):
        fresh = Painting([Mark(mark.class_id, mark.geometry, mark.radius) for mark in marks[:count]])
        assert np.array_equal(painting.rasterise(AREA, 1), fresh.rasterise(AREA, 1))
        assert [each.class_id for each in painting.visible_marks] == [each.class_id for each in fresh.regions]


def test_a_painting_does_not_build_on_one_of_other_marks():
    first, other, second, third = (Mark.stroke(1 + at, [(20 + 25 * at, 20)], 5) for at in range(4))
    earlier = Painting([first, second])
    assert Painting([other, second, third]).class_ids == {2, 3, 4}
    assert earlier.class_ids == {1, 3}


def test_a_box_with_a_hole_covers_exactly_its_pixels():
    expected = np.zeros(AREA.shape, np.uint8)
    expected[20:90, 10:70], expected[40:50, 30:35] = 2, 0
    ring = shapely.box(10, 20, 70, 90) - shapely.box(30, 40, 35, 50)
    assert np.array_equal(Painting([Mark(2, ring)]).rasterise(AREA, 1), expected)


@pytest.mark.parametrize(
    ("path", "cells"), [([(70, 70)], [(1, 1)]), ([(5, 70), (180, 70)], [(1, 0), (1, 1), (1, 2)])]
)
def test_a_stroke_finer_than_a_cell_takes_the_cells_that_it_crosses(path, cells):
    labels = Painting([Mark.stroke(1, path, 1)]).rasterise(Box(0, 0, 4, 4), 64)
    assert list(map(tuple, np.argwhere(labels))) == cells


def test_the_eraser_removes_a_fine_stroke_only_where_it_passes():
    stroke = Mark.stroke(1, [(5, 70), (180, 70)], 1)
    beside, over = (Mark.stroke(ERASER, [(0, y), (190, y)], 4) for y in (96, 72))
    assert Painting([stroke, beside]).rasterise(Box(0, 0, 4, 4), 64).sum() == 3
    assert Painting([stroke, over]).class_ids == set()
