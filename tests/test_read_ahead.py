from napari_multiproto.geometry import Box
from napari_multiproto.gui.read_ahead import ReadAhead, next_views
from napari_multiproto.slide.pyramid import SlidePyramid

from .driver import wait_until


def test_a_pan_goes_on_and_a_zoom_keeps_its_point():
    assert next(next_views(Box(0, 0, 100, 200), Box(10, 30, 110, 230))) == Box(20, 60, 120, 260)
    towards_the_corner = next_views(Box(0, 0, 1000, 2000), Box(0, 0, 800, 1600))
    assert next(towards_the_corner) == Box(0, 0, 640, 1280)


def test_a_jump_leads_nowhere():
    assert not list(next_views(Box(0, 0, 100, 100), Box(500, 0, 600, 100)))
    assert not list(next_views(Box(0, 0, 1000, 1000), Box(0, 0, 100, 100)))


def test_the_next_level_is_read_before_a_zoom_reaches_it(qapp, slide):
    pyramid, reached = SlidePyramid(slide), Box(0, 0, 900, 900)
    ahead = ReadAhead(pyramid)
    ahead.follow(Box(0, 0, 1500, 1500), 500)
    assert [downsample for downsample, _ in pyramid.unread(reached, 1.8)] == [1] * 4
    ahead.follow(Box(0, 0, 1200, 1200), 500)
    wait_until(lambda: not pyramid.unread(reached, 1.8))
    assert pyramid.unread(Box(1536, 1536, 2048, 2048), 1)


def test_moving_off_the_slide_reads_nothing(slide):
    assert not SlidePyramid(slide).unread(Box(-5000, -5000, -100, -100), 1)
