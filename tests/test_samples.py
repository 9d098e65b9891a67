import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

import napari_multiproto as mp
from napari_multiproto.errors import SlideError
from napari_multiproto.geometry import Box
from napari_multiproto.samples import skin
from napari_multiproto.samples.synthetic import synthetic_slide

from .helpers import TRUTH_NAMES


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file that a server on loopback offers in place of the real one."""
    (folder := tmp_path / "server").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(skin, "URL", f"http://127.0.0.1:{server.server_port}/slide.svs")
        yield folder / "slide.svs"
        server.shutdown()


def test_the_generator_makes_the_stored_sample_with_true_strokes(tmp_path, truth):
    path, strokes = synthetic_slide(tmp_path)
    assert (np.asarray(Image.open(tmp_path / "synthetic.truth.png")) == truth).mean() > 0.999
    project = mp.Project().with_annotations(mp.open_slide(path), strokes)
    painted = project.slides[0].painting.rasterise(Box.of_shape(truth.shape), 1)
    assert len(project.classes) == 4
    for each in project.classes:
        assert set(truth[painted == each.id]) == {TRUTH_NAMES.index(each.name)}


def test_the_download_happens_once(tmp_path, served, monkeypatch):
    served.write_bytes(b"pixels")
    monkeypatch.setattr(skin, "SHA256", hashlib.sha256(b"pixels").hexdigest())
    skin.skin_slide(tmp_path)
    served.unlink()
    assert skin.skin_slide(tmp_path)[0].read_bytes() == b"pixels"


@pytest.mark.parametrize("content", [None, b"a hotel's login page"])
def test_a_failed_download_says_what_to_do_and_keeps_nothing(tmp_path, served, content):
    if content:
        served.write_bytes(content)
    with pytest.raises(SlideError, match="Check the connection"):
        skin.skin_slide(tmp_path / "samples")
    assert not list((tmp_path / "samples").iterdir())


def test_the_real_slide_passes_the_checksum_and_its_strokes_fit(tmp_path, served, data):
    served.write_bytes((data / "slides/CMU-1-Small-Region.svs").read_bytes())
    path, strokes = skin.skin_slide(tmp_path)
    (results,) = mp.predict_project(mp.Project().with_annotations(mp.open_slide(path), strokes), tmp_path)
    assert [each.class_name for each in results.areas[:-1] if each.share_of_tissue > 0.1] == [
        "Dermis",
        "Epidermis",
        "Keratin",
    ]
