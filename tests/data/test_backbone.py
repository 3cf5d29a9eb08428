"""`model.backbone`, with tiny models that are saved on the spot."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file

from afed_lightning import InputError, fit, load
from afed_lightning.data.images import encoder, pretrained
from afed_lightning.data.images.backbone import Backbone
from afed_lightning.data.images.pretrained import Pretrained
from afed_lightning.data.load import load_dataset
from afed_lightning.learners.neural.export import to_onnx
from afed_lightning.runs.resolve import resolve
from tests.data import made_up
from tests.data.loading import dense, one_chunk

MEAN, DEVIATION = [0.2, 0.5, 0.7], [0.1, 0.3, 0.2]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    return {
        "data": {"name": "utkface", "path": made_up.utkface(folder), "size": 16, "cache": folder / "cache"},
        "model.backbone": made_up.backbone(folder / "tiny", image_mean=MEAN, image_std=DEVIATION),
        "partition.clients": 3,
        "train.rounds": 12,
        "wandb.mode": "disabled",
    }


@pytest.fixture
def passes(monkeypatch):
    """How many pictures each call gave to a frozen backbone."""
    counts, real = [], Pretrained.features
    monkeypatch.setattr(Pretrained, "features", lambda *given: counts.append(len(given[1])) or real(*given))
    return counts


def test_features_are_the_models_own_under_its_own_normalisation(keys):
    pixels = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)
    processor = transformers.ViTImageProcessor(do_resize=False, image_mean=MEAN, image_std=DEVIATION)
    model = transformers.AutoModel.from_pretrained(keys["model.backbone"])
    tokens = model(**processor([*map(Image.fromarray, pixels)], return_tensors="pt")).last_hidden_state.detach()
    found = Backbone.find(keys["model.backbone"]).network.features(pixels)
    np.testing.assert_allclose(found, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-5)


def pixels_of(size):
    return np.random.default_rng(0).integers(256, size=(2, size, size, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("MobileViT", {}),
        ("MobileViT", {"do_flip_channel_order": False}),
        ("EfficientNet", {"image_mean": MEAN, "image_std": DEVIATION}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
    ],
)
def test_the_model_gets_the_pixels_that_its_own_processor_gives(keys, kind, options, tmp_path):
    folder, pixels = shutil.copytree(keys["model.backbone"], tmp_path / "model"), pixels_of(16)
    processor = getattr(transformers, f"{kind}ImageProcessor")(do_resize=False, do_center_crop=False, **options)
    processor.save_pretrained(folder)
    expected = processor([*map(Image.fromarray, pixels)], return_tensors="pt")["pixel_values"]
    network, seen = Backbone.find(folder).network, []
    network.model.register_forward_pre_hook(lambda _, __, given: seen.append(given["pixel_values"]), with_kwargs=True)
    network.features(pixels)
    np.testing.assert_allclose(seen[0][:2], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("swin_tiny_patch4_window7_224", {"img_size": 32, "embed_dim": 6, "depths": [1, 1], "num_heads": [1, 1]}),
        ("mambaout_femto", {"dims": [4, 8], "depths": [1, 1]}),
    ],
)
def test_timms_channels_last_models_give_their_pooled_output(name, sizes, tmp_path):
    timm = pytest.importorskip("timm")
    model, pixels = timm.create_model(name, num_classes=0, **sizes).eval(), pixels_of(32)
    timm.models.save_for_hf(model, tmp_path, model_args=sizes, safe_serialization=True)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = model(((torch.from_numpy(pixels) / 255 - mean) / deviation).permute(0, 3, 1, 2)).detach()
    backbone = Backbone.find(tmp_path)
    np.testing.assert_allclose(backbone.network.features(pixels), expected, atol=1e-4)
    # A stored model knows its backbone by the files alone, and keeps the features that it was trained on.
    stored = Backbone.find(tmp_path, backbone.checksum)
    assert stored.digest != backbone.digest
    assert stored.network.width(32) == 4


def test_a_gpu_that_is_visible_but_unusable_gives_way_to_the_cpu(keys, monkeypatch):
    def refuse(*given, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    network = Backbone.find(keys["model.backbone"]).network
    expected = network.features(pixels_of(16))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", refuse)
    monkeypatch.setattr(pretrained, "_cuda_works", pretrained._cuda_works.__wrapped__)
    np.testing.assert_array_equal(network.features(pixels_of(16), "auto"), expected)


def test_each_picture_goes_through_a_frozen_backbone_once(keys, passes, tmp_path):
    own = {"data.cache": tmp_path, "data.path": shutil.copytree(keys["data"]["path"] / "UTKFace", tmp_path / "faces")}
    dataset = load_dataset(resolve(keys, own))
    assert sum(passes) == 120
    trained = dense(dataset)[np.concatenate([splits["train"] for splits in dataset.held.values()])]
    np.testing.assert_allclose([np.abs(trained.mean(0)).max(), trained.std()], [0, 1], atol=1e-3)

    made_up.picture(tmp_path / "faces" / "30_1_0_2018.jpg", seed=999)
    load_dataset(resolve(keys, own, {"seed": 1, "partition.by": "group"}))
    assert sum(passes) == 121


def test_a_picture_adds_at_most_its_bound_to_the_sum_of_features():
    rows = np.array([[3e38, -3e38, 1], [1e-30, 0, 0], [np.nan, 1, 1], [np.inf, 1, 1], [0, 0, 0]], np.float32)
    lengths = [np.linalg.norm(encoder.summed(row[None])) * encoder.UNIT for row in rows]
    np.testing.assert_allclose(lengths, [1, 1, 0, 0, 0], atol=1e-5)


@pytest.mark.parametrize("freeze", [True, False])
def test_a_run_predicts_and_exports_once_its_backbone_is_gone(keys, freeze, tmp_path):
    source = shutil.copytree(keys["model.backbone"], tmp_path / "source")
    chosen = {"model.backbone": source, "model.freeze": freeze, "method.name": "fedavg", "out": tmp_path / "run"}
    run = fit(keys, chosen, {} if freeze else {"train.lr": 0.003, "train.rounds": 4}, progress=False)
    first = load_file(source / "model.safetensors")["embeddings.cls_token"]
    shutil.rmtree(source)

    assert run.config.train.stack == freeze
    tuned = [weight for name, weight in load_file(run.folder / "model.safetensors").items() if "cls_token" in name]
    assert [weight.equal(first) for weight in tuned] == ([] if freeze else [False])
    model, faces = load(run.folder.rename(tmp_path / "moved")), keys["data"]["path"]
    assert model.evaluate(faces)["accuracy"] > 0.95
    pixels = dense(one_chunk(model.predictor.schema, faces))
    session = onnxruntime.InferenceSession(to_onnx(model.predictor).SerializeToString())
    np.testing.assert_allclose(session.run(["score"], {"file": pixels})[0], model.predict(faces).score, atol=1e-4)
    assert model.predict(pd.DataFrame({"file": []})).empty

    (tmp_path / "moved" / "backbone" / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="not the one that this model uses"):
        load(tmp_path / "moved")


def test_a_private_model_of_frozen_features_predicts_as_it_counted(keys, tmp_path):
    private = {"privacy.epsilon": 100, "method.name": "fedavg", "data.test": 0.4, "out": tmp_path}
    run = fit(keys, private, progress=False)
    assert "sum_features.total" in [release["name"] for release in run.summary["privacy"]["releases"]]
    assert min(run.summary["test"]["accuracy"], run.model.evaluate(keys["data"]["path"])["accuracy"]) > 0.85
    with pytest.raises(InputError, match="only under a frozen"):
        resolve(keys, private, {"model.freeze": False})


def test_fine_tuning_leaves_the_statistics_of_batch_norm_alone(keys, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "resnet", max_shard_size=2000)
    chosen = {"model.backbone": tmp_path / "resnet", "model.freeze": False, "train.rounds": 1, "out": tmp_path / "run"}
    weights = load_file(fit(keys, chosen, progress=False).folder / "model.safetensors")
    means = [weight for name, weight in weights.items() if name.endswith("running_mean")]
    assert means
    assert not any(mean.any() for mean in means)


def _text_model(folder):
    transformers.BertConfig().save_pretrained(folder)


def _own_code(folder):
    auto_map = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    (folder / "own.py").write_text("raise SystemExit('This ran.')")


def _deeper(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (_text_model, "does not take images alone: it is a bert model"),
        (_own_code, "code of its own, which is never run"),
        (_deeper, r"lacks \d+ of its weights"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "no weights in model.safe",
        ),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (shutil.rmtree, "There is no folder"),
    ],
)
def test_an_unusable_backbone_is_refused_with_the_cause(keys, spoil, message, tmp_path):
    spoil(shutil.copytree(keys["model.backbone"], tmp_path / "spoilt"))
    with pytest.raises(InputError, match=message):
        fit(keys, {"model.backbone": tmp_path / "spoilt", "out": tmp_path / "run"})
    assert not (tmp_path / "run").exists()


def test_a_name_is_found_in_the_hubs_cache_or_refused_without_a_network(keys, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="cannot be fetched from the Hugging Face hub: it cannot be reached"):
        Backbone.find("someone/tiny")
    shutil.copytree(keys["model.backbone"], tmp_path / "models--someone--tiny" / "snapshots" / ("a" * 40))
    (tmp_path / "models--someone--tiny" / "refs").mkdir()
    (tmp_path / "models--someone--tiny" / "refs" / "main").write_text("a" * 40)
    assert Backbone.find("someone/tiny").digest == Backbone.find(keys["model.backbone"]).digest


def test_a_method_that_needs_groups_is_refused_before_the_backbone_runs(keys, passes, tmp_path):
    own = {"data.name": "images", "data.path": made_up.class_folders(tmp_path, train=2)}
    with pytest.raises(InputError, match="closes a gap"):
        fit(keys, own)
    assert not passes


def test_a_backbone_is_refused_for_a_table():
    with pytest.raises(InputError, match=r"model\.backbone is for"):
        resolve("adult", {"model.backbone": "someone/tiny"})
