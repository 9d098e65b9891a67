import copy
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import tifffile

import napari_multiproto as mp
from napari_multiproto.cohort import cluster, slide_job
from napari_multiproto.cohort.listing import list_slides
from napari_multiproto.cohort.reopening import result_at, with_result
from napari_multiproto.errors import MultiprotoError

from .helpers import read_csv, spoil_tile, write_mirax, write_pyramid, write_zarr

COMMAND = [sys.executable, "-m", "napari_multiproto"]


@pytest.fixture(scope="module")
def slides(tmp_path_factory, slide_path):
    """Four small ones, of which two have the same name."""
    folder, pixels = tmp_path_factory.mktemp("cohort"), tifffile.imread(slide_path)
    for number, name in enumerate(("a.tif", "b.tif", "more/a.tif", "more/<b>=1.TIF")):
        (folder / name).parent.mkdir(exist_ok=True)
        write_pyramid(folder / name, pixels[500:1200, 400 + 300 * number :][:, :800], 0.8, compression="jpeg")
    return folder


def masks(folder):
    return {each.name: tifffile.imread(each, key=0).tobytes() for each in folder.glob("*.mask.tif")}


def redone(cohort):
    return sorted(each.results.record.stem for each in cohort.outcomes if not each.was_finished)


def test_a_folder_gives_its_slides_and_nothing_else(tmp_path, slide_path):
    pixels = tifffile.imread(slide_path)[:300, :300]
    wanted = [
        write_mirax(tmp_path / "m.mrxs", pixels, 0.5),
        write_zarr(tmp_path / "z.zarr", pixels),
        tmp_path / "s.SVS",
        tmp_path / "sample.png",
    ]
    for name in (
        "s.SVS",
        "._s.SVS",
        "s.jpg",
        "s_label.png",
        "sample.png",
        "s.mask.tif",
        "s.overlay.png",
        "Thumbs.db",
        "m/label.jpg",
    ):
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert {each.path for each in list_slides([tmp_path, tmp_path / "s.SVS"], None)} == set(wanted)


def test_a_dicom_folder_is_one_slide(data):
    assert len(list_slides([data / "slides"], None)) == 6


@pytest.mark.parametrize(
    "text",
    [
        "slide,mpp,scanner\na.tif,0.25,Lab 2\nmore/a.tif,,\n",
        "\ufeffCohort 2026;;\r\n\r\nScanner;Slide ID;File name;Pixel size (µm)\r\n"
        "Lab 2;17; a.tif ;0,25\r\n;;;\r\n;18;more\\a.tif;NA",
        '"Path"\t"MPP"\t"Scanner"\n"a.tif"\t0.25 um\tLab 2\nmore/a.tif\n',
    ],
)
def test_lists_as_people_save_them(slides, text):
    (path := slides / "list.csv").write_text(text, "utf-8", newline="")
    entries = [(each.path, each.mpp, each.scanner) for each in list_slides([path], 0.5)]
    assert entries == [(slides / "a.tif", 0.25, "Lab 2"), (slides / "more/a.tif", 0.5, None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"slide,mpp\na.tif,fine", "line 2: .fine"),
        (b"slide,mpp\na.tif,0,25", "more cells"),
        (b"a.tif,0.5", "head them"),
        (b"slide\nc\xf4lon.svs", "UTF-8"),
        (b"slide\n", "No slides"),
    ],
)
def test_bad_lists(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(MultiprotoError, match=cause):
        list_slides([tmp_path / "a.csv"], None)


def test_a_run_resumes_from_what_is_whole_and_the_same(tmp_path, model, slides, cold_cache):
    slides, out = Path(shutil.copytree(slides, tmp_path / "slides")), tmp_path / "out"
    first = mp.predict_cohort(model, slides, out)
    expected = masks(out)
    assert len(expected) == len({*expected.values()}) == len(redone(first)) == 4
    assert not list(cold_cache.rglob("c.*"))
    assert redone(mp.predict_cohort(model, [slides / "more", slides], out)) == []
    os.truncate(out / "b.mask.tif", 200)
    (out / "a.overlay.png").unlink()
    assert redone(mp.predict_cohort(model, slides, out)) == ["a", "b"]
    assert masks(out) == expected
    for options in ({"unsure": 0}, {"mpp": 0.7}, {"output": mp.Output(["png"])}, {"again": True}):
        assert redone(mp.predict_cohort(model, slides / "b.tif", out, **options)) == ["b"]
    shutil.copy(slides / "a.tif", slides / "b.tif")
    assert redone(mp.predict_cohort(model, slides / "b.tif", out))[0].startswith("b-")
    for each in out.glob("a.*"):  # moved to an archive
        each.unlink()
    mp.predict_cohort(model, slides / "b.tif", out)
    assert len({row["slide"] for row in read_csv(out / "areas.csv")}) == 5


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_failures_are_recorded_and_the_rest_go_on(tmp_path, multiproto, project, slides, other):
    mp.fit(project.with_class_changed(1, name="<script>=1")).save(model := tmp_path / "a.mproto")
    (broken := tmp_path / "broken.svs").write_text("no pixels")
    damaged = spoil_tile(Path(shutil.copy(slides / "b.tif", tmp_path / "damaged.tif")), 2, 2)
    arguments = (
        "predict",
        model,
        broken,
        tmp_path / "gone.svs",
        slides,
        damaged,
        other.slide.path,
        "-o",
        tmp_path / "out",
    )
    status, output = multiproto(*arguments, "--ratio", "tumour", "Stroma")
    assert status == 1
    assert "2 of 8 slides failed" in output
    assert "mm²/s" in output
    assert "not a slide" in read_csv(tmp_path / "out/failures.csv")[0]["cause"]
    page = Page(tmp_path / "out/report.html")
    for text in ("<script>=1", "<b>=1", "not a slide", "1 damaged tile", "unlike the supports", "model-"):
        assert text in page.text
    links = [each.get("src") or each.get("href") for _, each in page.tags if {"src", "href"} & {*each}]
    assert [each[:5] for each in links] == ["data:"] * 7
    assert [tag for tag, _ in page.tags].count("script") == 1
    areas = {
        row["class"]: float(row["area_mm2"])
        for row in read_csv(tmp_path / "out/areas.csv")
        if row["slide"] == "damaged"
    }
    ratios = [each["data-value"] for _, each in page.tags if each.get("class") == "ratio"]
    assert str(areas["Tumour"] / areas["Stroma"]) in ratios
    shutil.copy(slides / "a.tif", broken)
    assert multiproto("predict", model, broken, "-o", tmp_path / "out")[0] == 0
    assert {*links} <= {
        each.get("src") or each.get("href") for _, each in Page(tmp_path / "out/report.html").tags
    }
    assert [Path(row["slide"]).name for row in read_csv(tmp_path / "out/failures.csv")] == ["gone.svs"]


def test_a_list_chooses_profiles_and_the_model_loads_once(tmp_path, model, slides, other):
    adapted = mp.adapt(model, mp.Project().with_annotations(other.slide, other.strokes), scanner="Lab 2")
    (tmp_path / "a.csv").write_text(f"slide,scanner\n{slides}/a.tif,lab 2\n{slides}/b.tif,Elsewhere")
    slide_job._model.cache_clear()
    cohort = mp.predict_cohort(adapted, tmp_path / "a.csv", tmp_path)
    profiles = [json.loads(each.results.record.read_text())["model"]["profile"] for each in cohort.outcomes]
    assert profiles == ["Lab 2", model.scanners[0]]
    assert slide_job._model.cache_info().misses == 0
    sent = slide_job.Job(next(tmp_path.glob("model-*")), mp.Output(), "cpu", False, False)
    assert sent.model is copy.copy(sent).model


def test_a_single_prediction_is_resumed_and_reopened_like_a_cohorts(tmp_path, model, slide):
    record_path = mp.predict(model, slide, tmp_path).record
    assert redone(mp.predict_cohort(model, slide.path, tmp_path)) == []
    record, reopened = result_at(record_path)
    project, cells = with_result(mp.Project().with_slide(reopened), reopened, record, record_path)
    assert project.base.digest == model.digest
    assert np.array_equal(cells, tifffile.imread(tmp_path / f"{slide.name}.mask.tif"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
def test_ctrl_c_stops_cleanly(tmp_path, model, slides, slide_path):
    model.save(tmp_path / "a.mproto")
    more = [shutil.copy(slide_path, tmp_path / f"{number}.tif") for number in range(30)]
    arguments = "predict", tmp_path / "a.mproto", slides, *more, "-o", (out := tmp_path / "out")
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    process = subprocess.Popen(
        [*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    )
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in errors, "Stopped" in errors) == (130, False, True)
    assert 1 <= len({row["slide"] for row in read_csv(out / "areas.csv")}) < 30
    assert not list(out.glob(".*.part"))


@contextmanager
def running(*arguments):
    process = subprocess.Popen(
        [sys.executable, "-m", "dask", *map(str, arguments)], stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_cluster_gives_the_same_masks_also_when_a_worker_is_killed(
    tmp_path, project, model, slides, slide_path, monkeypatch
):
    from distributed import Client

    monkeypatch.setattr(cluster, "BAND_BLOCKS", 3)
    local, place = (
        ("--host", "127.0.0.1", "--no-dashboard"),
        ("--scheduler-file", tmp_path / "scheduler.json"),
    )
    worker = "worker", *place, *local, "--nthreads", 1, "--no-nanny", "--dashboard-address", "127.0.0.1:0"
    with (
        running("scheduler", *place, *local, "--port", 0, "--dashboard-address", "127.0.0.1:0"),
        running(*worker) as doomed,
        running(*worker),
    ):
        pixels = mp.fit(project.with_settings(method="polarnet"))
        mp.predict_cohort(pixels, slide_path, tmp_path / "here-pixels")
        mp.predict_cohort(
            model,
            inputs := [
                slide_path,
                slides,
                tmp_path / "gone.svs",
                shutil.copy(slide_path, tmp_path / "last.tif"),
            ],
            tmp_path / "here",
        )
        with Client(scheduler_file=place[1], set_as_default=False) as client:
            client.wait_for_workers(2, 60)
            address = client.scheduler.address
            mp.predict_cohort(pixels, slide_path, tmp_path / "there-pixels", scheduler=address)
            bands = client.run(
                lambda dask_worker: sum(
                    each[0].startswith("label_band")
                    for each in dask_worker.state.log
                    if isinstance(each[0], str) and each[1:3] == ("executing", "memory")
                )
            )
        assert len(bands) == 2
        assert all(bands.values())

        def kill_midway(progress):
            if progress.done >= 100:
                doomed.kill()

        cohort = mp.predict_cohort(
            model, inputs, tmp_path / "there", scheduler=address, on_progress=kill_midway
        )
        assert doomed.poll() is not None
    assert [each.slide.name for each in cohort.failures] == ["gone.svs"]
    assert len(masks(tmp_path / "there")) == 6
    for kind in ("", "-pixels"):
        assert masks(tmp_path / f"there{kind}") == masks(tmp_path / f"here{kind}")
        assert read_csv(tmp_path / f"there{kind}/areas.csv") == read_csv(tmp_path / f"here{kind}/areas.csv")
    assert np.count_nonzero(tifffile.imread(tmp_path / "there/last.mask.tif")) > 1000


def test_workers_on_one_machine_take_a_gpu_each(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert [cluster.own_device.__wrapped__(each) for each in ("auto", "cuda", "auto", "cpu")] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
        "cpu",
    ]
