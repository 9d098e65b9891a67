import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import napari_multiproto as mp
from napari_multiproto import cli
from napari_multiproto.samples.synthetic import synthetic_slide

SAMPLES = Path(__file__).parents[1] / "sample_data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["NAPARI_CONFIG"] = f"{_scratch.name}/napari.yaml"
os.environ["MULTIPROTO_CACHE"] = f"{_scratch.name}/cache"


@pytest.fixture(autouse=True)
def own_autosave_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIPROTO_PROJECTS", str(tmp_path / "projects"))


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIPROTO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("MULTIPROTO_TEST_DATA")):
        pytest.skip("MULTIPROTO_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def slide_path(tmp_path_factory):
    return Path(shutil.copy(SAMPLES / "synthetic.tif", tmp_path_factory.mktemp("slides")))


@pytest.fixture(scope="session")
def strokes_path():
    return SAMPLES / "synthetic.geojson"


@pytest.fixture(scope="session")
def truth():
    """Each pixel's class name is TRUTH_NAMES[truth[y, x]]."""
    return np.asarray(Image.open(SAMPLES / "synthetic.truth.png"))


@pytest.fixture(scope="session")
def slide(slide_path):
    return mp.open_slide(slide_path)


@pytest.fixture(scope="session")
def project(slide, strokes_path):
    return mp.Project().with_annotations(slide, strokes_path)


@pytest.fixture(scope="session")
def model(project):
    return mp.fit(project)


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    """The sample from a second scanner."""
    path, strokes = synthetic_slide(tmp_path_factory.mktemp("other"), second_scanner=True)
    truth = np.asarray(Image.open(path.with_suffix(".truth.png")))
    return SimpleNamespace(slide=mp.open_slide(path), strokes=strokes, truth=truth)


@pytest.fixture
def multiproto(monkeypatch, capsys):
    """Runs the command line; gives its status and output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["multiproto", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return stop.value.code, out + err

    return run


@pytest.fixture
def user(qtbot):
    import napari

    from napari_multiproto.gui.jobs import stop_all_jobs

    from .driver import User, pause

    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    yield User(viewer)
    if viewer is napari.current_viewer():
        viewer.close()
    stop_all_jobs()
    pause(0.05)
