"""The pathology encoders can't be fetched in tests, so random weights of their architectures stand in."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
from timm.layers import SwiGLUPacked

import napari_multiproto as mp
from napari_multiproto.embedding import sources
from napari_multiproto.embedding.device import Device
from napari_multiproto.embedding.embedder import Embedder, load_embedder
from napari_multiproto.embedding.network import Backbone
from napari_multiproto.embedding.pooling import pooled_features
from napari_multiproto.embedding.presets import FINAL, GENERAL, PRESETS, Encoder
from napari_multiproto.errors import EmbedderError
from napari_multiproto.geometry import Box

from .helpers import texture

EXACT = Device(torch.device("cpu"), torch.float32)
SMALL = {"embed_dim": 48, "depth": 2, "num_heads": 3}
HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Gives the folder in an empty hub cache where a repository's files go."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(sources, "_preset", sources._preset.__wrapped__)

    def snapshot(repository):
        root = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        (root / "snapshots" / ("0" * 40)).mkdir(parents=True)
        (root / "refs").mkdir()
        (root / "refs/main").write_text("0" * 40)
        return root / "snapshots" / ("0" * 40)

    return snapshot


def network(name, **arguments):
    torch.manual_seed(0)
    return timm.create_model(name, num_classes=0, **arguments).eval()


def publish(folder, net, name, **arguments):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({"architecture": name, "model_args": arguments, "pretrained_cfg": HALF})
    )
    safetensors.torch.save_file(net.state_dict(), folder / "model.safetensors")
    return folder


def assert_class_token_agrees(name, net, mean, std):
    """A patch of 3 x 3 cells is one tile of 224 px, whose class token every cell gets."""
    window, source = texture((256, 256)), sources.find_source(name)
    image = torch.tensor((window[16:-16, 16:-16] / 255 - mean) / std).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = net.forward_features(image)[0, 0].numpy()
    (found,) = Embedder(source, EXACT).embed([window])
    assert source.encoder.mpp == 0.5
    assert found[1, 2, len(expected) :] == pytest.approx(expected, abs=0.01)


def test_kaiko(cold_cache, hub):
    (cold_cache / "weights").mkdir(parents=True)
    torch.save((net := network("vit_small_patch16_224")).state_dict(), cold_cache / "weights/vits16.pth")
    assert_class_token_agrees("kaiko", net, 0.5, 0.5)


def test_uni(hub, monkeypatch):
    preset = PRESETS["uni"]  # with two of its 24 blocks, to spare a gigabyte
    monkeypatch.setitem(preset.encoder.arguments, "depth", 2)
    net = network("vit_large_patch16_224", init_values=0.3, depth=2)
    torch.save(net.state_dict(), hub("MahmoodLab/UNI") / "pytorch_model.bin")
    assert_class_token_agrees("hf-hub:mahmoodlab/uni", net, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def test_h0_mini(hub):
    name, arguments = "vit_base_patch14_reg4_dinov2", {"img_size": 224, "depth": 2, "mlp_ratio": 5.33334}
    net = network(name, **arguments, init_values=0.3, mlp_layer=SwiGLUPacked, act_layer=torch.nn.SiLU)
    publish(hub("bioptimus/H0-mini"), net, name, **arguments)
    assert_class_token_agrees("h0-mini", net, (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))


def test_phikon_in_the_layout_of_transformers(hub):
    net, folder = network("vit_base_patch16_224", depth=1), hub("owkin/phikon")
    ours, layer = net.state_dict(), "encoder.layer.0."
    theirs = {"embeddings.cls_token": ours["cls_token"], "embeddings.position_embeddings": ours["pos_embed"]}
    for kind in ("weight", "bias"):
        for their_name, name in {
            "embeddings.patch_embeddings.projection": "patch_embed.proj",
            f"{layer}attention.output.dense": "blocks.0.attn.proj",
            f"{layer}intermediate.dense": "blocks.0.mlp.fc1",
            f"{layer}output.dense": "blocks.0.mlp.fc2",
            f"{layer}layernorm_before": "blocks.0.norm1",
            f"{layer}layernorm_after": "blocks.0.norm2",
            "layernorm": "norm",
            "pooler.dense": "blocks.0.attn.proj",
        }.items():
            theirs[f"{their_name}.{kind}"] = ours[f"{name}.{kind}"].clone()
        for part, each in zip(
            ("query", "key", "value"), ours[f"blocks.0.attn.qkv.{kind}"].chunk(3), strict=True
        ):
            theirs[f"{layer}attention.attention.{part}.{kind}"] = each.clone()
    safetensors.torch.save_file(theirs, folder / "model.safetensors")
    config = {
        "hidden_size": 768,
        "num_hidden_layers": 1,
        "num_attention_heads": 12,
        "image_size": 224,
        "patch_size": 16,
    }
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "vit", "hidden_act": "gelu"}))
    assert_class_token_agrees("phikon", net, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def test_a_published_dinov2_gives_what_timms_copy_gives():
    try:
        sources.find_source("vit_small_patch14_dinov2.lvd142m")
    except EmbedderError as error:
        pytest.skip(str(error))
    window = texture((256, 256))
    ours = sources.find_source("facebook/dinov2-small")
    theirs = timm.create_model(
        "vit_small_patch14_dinov2.lvd142m", pretrained=True, dynamic_img_size=True
    ).eval()
    assert ours.bundle is None
    assert_class_token_agrees("facebook/dinov2-small", theirs, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert Embedder(ours, EXACT).embed([window])[0].shape == (3, 3, 768)


@pytest.mark.parametrize("stages", [GENERAL, FINAL])
@pytest.mark.parametrize(
    "name",
    [
        "resnet10t",
        "convnext_atto",
        "mobilenetv3_small_050",
        "densenet121",
        "vit_tiny_patch16_224",
        "swin_tiny_patch4_window7_224",
    ],
)
@pytest.mark.parametrize("cell_px", [32, 45])
def test_any_network_puts_its_features_where_the_pixels_are(name, stages, cell_px):
    backbone = Backbone(Encoder(name, cell_px, stages), network(name).state_dict()).for_inference(EXACT)
    windows = torch.full((2, 5 * cell_px + 64, 9 * cell_px + 64, 3), 128, dtype=torch.uint8)
    windows[1, 32 + cell_px : 32 + 2 * cell_px, 32 + 7 * cell_px : 32 + 8 * cell_px] = torch.tensor(
        texture((cell_px, cell_px))
    )
    with torch.no_grad():
        plain, marked = pooled_features(backbone, windows, cell_px)
    assert plain.shape == (sum(backbone.widths), 5, 9)
    row, column = divmod(int((marked - plain).norm(dim=0).argmax()), 9)
    assert max(abs(row - 1), abs(column - 7)) <= (stages == FINAL) * 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("blocks.1.attn.qkv.weight"), "lack blocks.1.attn.qkv.weight"),
        (lambda state: state.update(extra=torch.ones(1)), "no place for extra"),
        (lambda state: state.update(cls_token=torch.ones(1, 1, 5)), "shape of cls_token"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, spoil, message):
    folder = publish(
        tmp_path / "net", net := network("vit_tiny_patch16_224", **SMALL), "vit_tiny_patch16_224", **SMALL
    )
    spoil(state := dict(net.state_dict()))
    safetensors.torch.save_file(state, folder / "model.safetensors")
    with pytest.raises(EmbedderError, match=message):
        load_embedder(str(folder), "cpu").embed([texture((128, 128))])


@pytest.mark.parametrize(("stated", "true", "message"), [("18", "34", "no place for"), ("34", "18", "lack")])
def test_int8_refuses_another_resnets_weights_too(tmp_path, stated, true, message):
    source = sources.find_source(str(publish(tmp_path / "net", network(f"resnet{true}"), f"resnet{stated}")))
    early = replace(source, encoder=replace(source.encoder, stages=(0, 1, 2, 3)))
    embedder = Embedder(early, replace(EXACT, int8=True))
    assert embedder.device.int8
    with pytest.raises(EmbedderError, match=message):
        embedder.embed([texture((128, 128))])


def test_only_the_default_network_gets_unsures_fixed_limits(tmp_path):
    names = "fast", "Fast@0.5", str(publish(tmp_path / "net", network("resnet18"), "resnet18"))
    assert [sources.find_source(each).is_default for each in names] == [True, True, False]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_code_from_a_model_is_run(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    torch.save({"conv1.weight": Trap(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(EmbedderError, match="more than weights"):
        sources.find_source(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoModel": "a.B"}}))
    with pytest.raises(EmbedderError, match="code is never run"):
        sources.find_source(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fsat", "no embedder called"),
        ("./gone/here", "no embedder called"),
        ("resnet18.nope", "no pretrained weights"),
        ("fast@x", "After @"),
    ],
)
def test_wrong_names(name, message):
    with pytest.raises(EmbedderError, match=message):
        sources.find_source(name)


def test_a_gated_model_shows_its_licence_and_says_how_to_get_access(hub, monkeypatch, caplog):
    class Gate(BaseHTTPRequestHandler):
        def do_HEAD(self):
            assert "CC BY-NC-ND" in caplog.text
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        with pytest.raises(
            EmbedderError, match=r"^MahmoodLab/UNI is gated. Request access at .* `hf auth login`"
        ):
            sources.find_source("uni")
        server.shutdown()


@pytest.mark.parametrize("method", ["prototypes", "polarnet"])
def test_a_transformer_from_a_folder_classifies_and_travels_in_the_model(tmp_path, project, slide, method):
    folder = publish(
        tmp_path / "net", network("vit_tiny_patch16_224", **SMALL), "vit_tiny_patch16_224", **SMALL
    )
    mp.fit(project.with_settings(embedder=f"{folder}@1", method=method)).save(tmp_path / "a.mproto")
    model = mp.Model.load(tmp_path / "a.mproto")
    assert (model.mpp, model.settings.embedder[:8]) == (1, "bundled-")
    painted = project.slides[0].painting.rasterise(Box.of_shape(slide.shape), 1)
    labels = mp.predict_region(model, slide, 0, 0, *slide.shape[::-1], unsure=0)
    assert (labels == painted)[painted > 0].mean() > 0.85
    assert mp.Project().with_model(model).with_model(None).settings.embedder == "fast"
