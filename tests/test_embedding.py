import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import napari_multiproto as mp
from napari_multiproto import pipeline
from napari_multiproto.embedding import device as devices
from napari_multiproto.embedding import packing
from napari_multiproto.embedding.cache import BlockCache
from napari_multiproto.embedding.embedder import Embedder, load_embedder
from napari_multiproto.embedding.features import SlideFeatures
from napari_multiproto.embedding.packing import pack, unpack
from napari_multiproto.embedding.scheduling import blocks_holding, in_view_first
from napari_multiproto.errors import EmbedderError
from napari_multiproto.geometry import Box, CellGrid
from napari_multiproto.memory import BlockMemory
from napari_multiproto.progress import drain
from napari_multiproto.workspace import Workspace

GRID = CellGrid((4096, 4096), 32)
VECTORS = np.random.default_rng(0).random((16, 16, 64)).astype(np.float16)


@pytest.fixture
def embedded_windows(monkeypatch):
    windows, embed = [], Embedder.embed
    monkeypatch.setattr(Embedder, "embed", lambda self, some: windows.extend(some) or embed(self, some))
    return windows


def test_the_tuned_path_agrees_with_plain_timm(slide):
    embedder = load_embedder("fast", "cpu:float")
    window = embedder.read(slide, Box(20, 20, 24, 26))
    plain = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    image = (window / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        stages = plain(torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)[None])[:4]
    expected = torch.cat([torch.nn.functional.adaptive_avg_pool2d(each, (6, 8)) for each in stages], 1)
    expected = expected[0, :, 1:-1, 1:-1].permute(1, 2, 0).numpy()
    assert np.linalg.norm(embedder.embed([window])[0] - expected) < 0.03 * np.linalg.norm(expected)


def test_a_cell_hardly_depends_on_where_its_block_ends(slide):
    embedder = load_embedder("fast", "auto")
    whole, part = embedder.embed([embedder.read(slide, Box(16, 16, 32, right)) for right in (32, 24)])
    at_the_edge = np.linalg.norm(whole[:, 7].astype(float) - part[:, 7])
    assert at_the_edge < 0.4 * np.linalg.norm(whole[:, 7].astype(float) - whole[:, 6])


def test_packing_is_accurate_for_large_and_small_features_alike():
    vectors = torch.rand(256, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([100, 0.01, 0])
    assert ((unpack(pack(vectors)) - vectors).abs() <= torch.tensor([100, 0.01, 0]) / 500).all()


def test_projecting_packed_vectors_equals_unpacking_them_first():
    vectors, weights, offsets = (
        torch.rand(each, generator=torch.Generator().manual_seed(0)) for each in ((700, 9), (9, 4), (4,))
    )
    assert torch.allclose(
        packing.project(pack(vectors), weights, offsets), unpack(pack(vectors)) @ weights + offsets, atol=1e-5
    )


@pytest.mark.parametrize(
    ("cuda", "mps", "bf16", "expected"),
    [
        (True, False, True, ("cuda", torch.float16)),
        (False, True, False, ("mps", torch.float16)),
        (False, False, True, ("cpu", torch.bfloat16)),
        (False, False, False, ("cpu", torch.float32)),
    ],
)
def test_device_and_precision_follow_the_hardware(monkeypatch, cuda, mps, bf16, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16)
    device = devices.choose_device("auto")
    assert (device.torch_device.type, device.dtype) == expected
    with pytest.raises(EmbedderError, match="Choose auto or"):
        devices.choose_device("cuda:7")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_other_precisions_and_gpu_sized_batches_agree(slide, monkeypatch, dtype):
    usual = load_embedder("fast", "cpu:float")
    windows = [
        usual.read(slide, Box(20, left, 22, left + width)) for left, width in ((20, 2), (30, 3), (40, 2))
    ]
    expected = [usual.embed([each])[0].astype(float) for each in windows]
    monkeypatch.setattr(devices.Device, "is_cpu", False)
    found = Embedder(usual.source, devices.Device(torch.device("cpu"), dtype)).embed(windows)
    for each, reference in zip(found, expected, strict=True):
        assert np.linalg.norm(each - reference) < 0.03 * np.linalg.norm(reference)


def test_blocks_in_view_come_first_and_follow_the_view():
    view = [Box(3100, 3100, 3500, 4000)]
    order = in_view_first([(row, column) for row in range(8) for column in range(8)], GRID, lambda: view[0])
    assert {next(order), next(order)} == {(6, 6), (6, 7)}
    view[0] = Box(0, 600, 100, 700)
    assert next(order) == (0, 1)
    assert len(set(order)) == 61


def test_a_killed_run_resumes_with_the_same_result(cold_cache, tmp_path, slide, model, embedded_windows):
    script = (
        "import os, sys, napari_multiproto as mp\n"
        "die = lambda progress: progress.stage != 'Finding tissue' and progress.done >= 5 and os._exit(9)\n"
        "mp.predict(mp.Model.load(sys.argv[1]), sys.argv[2], sys.argv[3], on_progress=die)"
    )
    model.save(path := tmp_path / "m.mproto")
    assert subprocess.run([sys.executable, "-c", script, path, slide.path, tmp_path / "out"]).returncode == 9
    resumed = mp.predict(model, slide, tmp_path / "out").mask.read_bytes()
    left = len(embedded_windows)
    os.environ["MULTIPROTO_CACHE"] = str(tmp_path / "empty")
    assert mp.predict(model, slide, tmp_path / "fresh").mask.read_bytes() == resumed
    assert 0 < left <= len(embedded_windows) - left - 5


def test_strokes_k_and_tile_size_cost_no_network_time(cold_cache, project, slide, embedded_windows):
    drain(pipeline.classify(project, slide, Workspace()))
    embedded_windows.clear()
    changed = project.with_marks(slide, mp.Mark.stroke(1, [(1400, 1000)], 20)).with_settings(k=2, tile_um=200)
    drain(pipeline.classify(changed, slide, Workspace()))
    assert not embedded_windows
    assert [path.name for path in slide.path.parent.iterdir()] == [slide.path.name]


def test_the_cache_is_keyed_by_pixel_size_preset_and_weights(slide, monkeypatch):
    def key(slide, name):
        return drain(Workspace().features(slide, mp.Settings(embedder=name))).key

    keys = [key(slide, "fast"), key(mp.open_slide(slide.path, 0.5), "fast"), key(slide, "fast@0.5")]
    embedder = load_embedder("fast", "auto")
    monkeypatch.setattr(embedder, "source", replace(embedder.source, sha256="other"))
    assert len({*keys, key(slide, "fast")}) == 4


def test_the_cache_is_an_array_that_zarr_reads(slide, cold_cache):
    features = drain(Workspace().features(slide, mp.Settings()))
    block = min(features.tissue_blocks, key=lambda each: features.cells_of(each).area)
    vectors = features.vectors(block).numpy()
    stored = zarr.open_array(cold_cache / "embeddings" / features.key, mode="r")
    found = stored[features.cells_of(block).slices].reshape(vectors.shape)
    assert np.allclose(found, vectors, atol=vectors.max() / 255)
    assert np.isfinite(stored[:]).sum() == vectors.size


@given(arrays(bool, (37, 21), elements=st.just(True), fill=st.just(False)))
def test_every_cell_is_in_one_piece_and_a_blocks_is_tight_around_its_tissue(tissue):
    slide = SimpleNamespace(grid=CellGrid((37 * 32, 21 * 32), 32), fingerprint="", revision="")
    features = SlideFeatures(slide, tissue, load_embedder("fast", "auto"), BlockMemory(0))
    pieces, index = features.pieces_of(np.arange(tissue.size))
    assert all(features.cells_of(pieces[each]).holds(*divmod(cell, 21)) for cell, each in enumerate(index))
    assert {pieces[each] for each in index[tissue.ravel()]} == {*features.tissue_blocks}
    for block in features.tissue_blocks:
        inside = tissue[features.cells_of(block).slices]
        assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))


def test_glass_is_embedded_only_where_it_is_brushed(cold_cache, project, slide, embedded_windows):
    def cells_embedded(project):
        embedded_windows.clear()
        drain(pipeline.classify(project, slide, Workspace()))
        return sum((len(each) // 32 - 2) * (each.shape[1] // 32 - 2) for each in embedded_windows)

    assert cells_embedded(project) < 0.9 * 16**2 * len(blocks_holding(drain(Workspace().tissue(slide)).cells))
    assert cells_embedded(project.with_marks(slide, mp.Mark.stroke(1, [(60, 60)], 3))) == 16


def test_onnx_runtime_keeps_no_device_id_and_queues_no_reports(tmp_path, model):
    script = """
import sys, numpy
from napari_multiproto.embedding.embedder import load_embedder
load_embedder("fast", "cpu").embed([numpy.zeros((128, 128, 3), "uint8")])
assert "onnxruntime" in sys.modules
"""
    # `model` has fetched the weights. It has also set the switch here, which the child must not inherit.
    bare = {name: os.environ[name] for name in ("MULTIPROTO_CACHE", "SYSTEMROOT") if name in os.environ}
    bare |= {"HOME": str(tmp_path), "HF_HUB_CACHE": huggingface_hub.constants.HF_HUB_CACHE}
    subprocess.run([sys.executable, "-c", script], env=bare, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))


def test_integers_give_nearly_the_vectors_and_labels_of_floats(project, slide):
    integers, floats = (load_embedder("fast", each) for each in ("cpu", "cpu:float32"))
    assert (str(integers.device), str(floats.device)) == ("CPU, int8", "CPU, float32")
    rough, exact = (
        each.embed([each.read(slide, Box(16, 16, 32, 40))])[0].astype(float) for each in (integers, floats)
    )
    assert np.linalg.norm(rough - exact) < 0.06 * np.linalg.norm(exact)
    model = mp.fit(project, device="cpu:float32")
    here, there = (
        mp.predict_region(model, slide, 0, 0, 2816, 2048, device=each) for each in ("cpu", "cpu:float32")
    )
    assert (here == there)[there > 0].mean() > 0.99


@pytest.mark.parametrize("damage", [b"", bytes(VECTORS.nbytes + 4)], ids=["emptied", "zeroed"])
@pytest.mark.parametrize("name", ["c.1.2.0", "zarr.json"])
def test_a_damaged_cache_is_ignored_and_mended(cold_cache, name, damage):
    BlockCache("slide", GRID).write(GRID.cells_of((1, 2)), VECTORS)
    next(cold_cache.rglob(name)).write_bytes(damage)
    cache = BlockCache("slide", GRID)
    assert (cache.read(GRID.cells_of((1, 2))) is None) == (
        name != "zarr.json"
    )  # which is only for other programs
    cache.write(GRID.cells_of((1, 2)), VECTORS)
    assert np.array_equal(BlockCache("slide", GRID).read(GRID.cells_of((1, 2))), VECTORS)


def test_the_cache_stays_within_its_limit_and_spares_other_files(cold_cache, monkeypatch):
    monkeypatch.setenv("MULTIPROTO_CACHE_GB", "0.0005")
    (mine := cold_cache / "embeddings/mine.zarr").mkdir(parents=True)
    for number, blocks in enumerate((6, 6, 6, 64)):
        cache = BlockCache(f"slide {number}", GRID)
        for index in range(blocks):
            cache.write(GRID.cells_of(divmod(index, 8)), VECTORS)
        assert sum(path.stat().st_size for path in cold_cache.rglob("*") if path.is_file()) <= 500_000
        assert cache.read(GRID.cells_of((0, 0))) is not None
    assert BlockCache("slide 0", GRID).read(GRID.cells_of((0, 0))) is None
    assert mine.exists()


def test_a_cache_that_cannot_be_written_only_costs_time(cold_cache, tmp_path, slide, model):
    cold_cache.touch()
    assert mp.predict(model, slide, tmp_path / "out").mask.exists()
