import json
import os
import subprocess
import sys

import pytest
import shapely
from PIL import Image

import napari_multiproto as mp
from napari_multiproto import cli

from .helpers import feature, read_csv, write_json


def test_help_and_info_load_neither_torch_nor_napari(slide_path):
    script = (
        "import sys; from napari_multiproto.cli import app\n"
        "for arguments in (['--help'], ['info', sys.argv[1]]): app(arguments, standalone_mode=False)\n"
        "sys.exit(any(name in sys.modules for name in ('torch', 'napari', 'qtpy')))"
    )
    assert subprocess.run([sys.executable, "-c", script, slide_path]).returncode == 0


def test_info(multiproto, slide_path, tmp_path):
    facts = json.loads(multiproto("info", slide_path, "--json")[1])
    assert facts == {
        "width": 2816,
        "height": 2048,
        "mpp": pytest.approx(0.8),
        "levels": 2,
        "scanner": None,
        "vendor": "generic-tiff",
    }
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png", dpi=(96, 96))
    assert json.loads(multiproto("info", tmp_path / "a.png", "--json")[1])["mpp"] is None


def test_fit_and_predict_give_what_the_api_gives(
    multiproto, tmp_path, slide_path, strokes_path, project, model
):
    mp.save_project(project, tmp_path / "a.mproject")
    for inputs in ((slide_path, strokes_path), (tmp_path / "a.mproject",)):
        assert multiproto("fit", *inputs, "-o", tmp_path / "a.mproto")[0] == 0
        assert mp.Model.load(tmp_path / "a.mproto").digest == model.digest
    assert (
        multiproto("predict", "--no-unsure", tmp_path / "a.mproto", slide_path, "-o", tmp_path / "cli")[0]
        == 0
    )
    mp.predict(model, slide_path, tmp_path / "api", unsure=0)
    for suffix in ("mask.tif", "overlay.png", "predicted.geojson"):
        assert len({(tmp_path / each / f"synthetic.{suffix}").read_bytes() for each in ("cli", "api")}) == 1
    assert read_csv(tmp_path / "cli/areas.csv") == read_csv(tmp_path / "api/areas.csv")


def test_the_demo_without_a_display_says_where_its_results_are(multiproto, tmp_path, monkeypatch):
    monkeypatch.setattr(cli.viewing, "_why_no_viewer", lambda: "No display.")
    status, output = multiproto("demo", "-o", tmp_path / "demo")
    assert status == 0
    assert str(tmp_path / "demo") in output
    assert (tmp_path / "demo/synthetic.mask.tif").exists()


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("info missing.svs", "Check the name"),
        ("view missing.svs", "Check the name"),
        ("info notes.svs", "not a slide"),
        ("info cut.tif", "truncated"),
        ("fit SLIDE none.json -o m.mproto", "Mark two or more classes"),
        ("fit SLIDE one.json -o m.mproto", "Brush a second class"),
        ("fit SLIDE missing.json -o m.mproto", "Check the path"),
        ("fit SLIDE -o m.mproto", "followed by its annotations"),
        ("fit SLIDE two.json -o two.json", "ends in .mproto"),
        ("fit SLIDE two.json -o m.mproto -k 0", "Choose 1 to 10"),
        ("fit SLIDE two.json -o m.mproto --embedder nope", "Give a preset (fast"),
        ("fit SLIDE two.json -o m.mproto --method nope", "Choose from prototypes"),
        ("fit SLIDE two.json -o m.mproto --device nope", "Choose auto"),
        ("fit plain.png two.json -o m.mproto", "--slide-mpp"),
        ("fit --patches . -o m.mproto", "two or more classes"),
        ("predict notes.svs SLIDE -o out", "not a model"),
        ("predict good.mproto -o out", "either slides or"),
        ("predict good.mproto SLIDE -o notes.svs", "choose another place"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(
    multiproto, tmp_path, monkeypatch, slide_path, model, command, advice
):
    monkeypatch.chdir(tmp_path)
    model.save("good.mproto")
    (tmp_path / "notes.svs").write_text("not pixels")
    (tmp_path / "cut.tif").write_bytes(slide_path.read_bytes()[:500_000])
    Image.new("RGB", (99, 99)).save("plain.png")
    features = [feature(shapely.box(at, at, at + 9, at + 9), name) for at, name in ((0, "a"), (50, "b"))]
    for count, name in enumerate(("none", "one", "two")):
        write_json(tmp_path / f"{name}.json", features[:count])
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    status, output = multiproto(*(slide_path if each == "SLIDE" else each for each in command.split()))
    assert status == 1
    assert advice in output
    assert len(output.splitlines()) == 1
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_view_without_qt_says_what_to_install(multiproto, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(cli.viewing, "find_spec", lambda name: None)
    status, output = multiproto("view")
    assert status == 1
    assert "pip install" in output


def test_weights_that_cannot_be_downloaded(tmp_path, slide_path, strokes_path):
    command = [sys.executable, "-c", "from napari_multiproto.cli import main; main()"]
    done = subprocess.run(
        [*command, "fit", slide_path, strokes_path, "-o", tmp_path / "m.mproto"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Connect to the internet" in done.stderr
    assert "Traceback" not in done.stderr
