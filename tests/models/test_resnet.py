import json
import sys
from contextlib import nullcontext

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from sklearn.datasets import load_sample_images

import autoeval
from autoeval.cli import main
from autoeval.core.devices import tuned_jit
from autoeval.models.networks import resnet as pretrained
from autoeval.models.networks.network import weights_of
from tests.helpers import read_images
from tests.resnets import published_weights, saved


def with_pytorch(weights, images):
    """The published layers as they stand, with no folding."""
    torch = pytest.importorskip("torch")
    f, weights = torch.nn.functional, {name: torch.tensor(each) for name, each in weights.items()}

    def layer(maps, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        parts = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return f.batch_norm(f.conv2d(maps, kernel, None, stride, kernel.shape[2] // 2), *parts)

    maps = torch.tensor((images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(0, 3, 1, 2)
    maps = f.max_pool2d(layer(maps, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in sorted(key.removesuffix(".conv1.weight") for key in weights if ".conv1." in key):
        stride, deep = 2 if name[5:] in ("2.0", "3.0", "4.0") else 1, f"{name}.conv3.weight" in weights
        change = layer(maps, f"{name}.conv1", f"{name}.bn1", 1 if deep else stride).relu()
        change = layer(change, f"{name}.conv2", f"{name}.bn2", stride if deep else 1)
        if deep:
            change = layer(change.relu(), f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in weights:
            maps = layer(maps, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        maps = (maps + change).relu()
    return f.linear(maps.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def logits_of(model, images):
    with jax.default_matmul_precision("highest"):
        return np.asarray(tuned_jit(lambda model, images: model(images)[0])(model, images))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "features"), [("resnet18", 512), ("timm/resnet50.a1_in1k", 2048)])
def test_published_weights_give_pytorchs_logits(name, features):
    try:
        model = autoeval.load_resnet(name)
    except autoeval.InputError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    photographs = [Image.fromarray(each).resize((224, 224)) for each in load_sample_images().images]
    images = np.stack(photographs).astype(np.float32) / 255
    expected = with_pytorch(safetensors.numpy.load_file(pretrained._locate(name)), images)
    np.testing.assert_allclose(logits_of(model, images), expected, atol=1e-3, rtol=0)
    assert model.head.kernel.shape == (features, 1000)


@pytest.mark.parametrize(("bottleneck", "side"), [(False, 32), (True, 45)])
def test_maps_smaller_than_a_kernel_give_pytorchs_logits(bottleneck, side, tmp_path):
    weights = published_weights((1, 1, 1, 2), bottleneck)
    saved(tmp_path / "model.safetensors", weights)
    images = np.random.default_rng(0).random((3, side, side, 3), np.float32)
    found = logits_of(autoeval.load_resnet(tmp_path, size=side), images)
    np.testing.assert_allclose(found, with_pytorch(weights, images), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.0.bn2.running_var": None}, "it lacks layer1.0.bn2.running_var"),
        ({"fc.bias": None}, "it lacks fc.bias"),
        ({"layer1.0.se.fc1.weight": np.zeros(3)}, "it also has layer1.0.se.fc1.weight"),
        ({"conv1.weight": np.zeros((4, 1, 7, 7))}, "other shapes"),
        ({"bn1.weight": np.zeros(3)}, "other shapes"),
    ],
)
def test_another_architecture_is_refused(change, message, tmp_path):
    weights = {name: each for name, each in (published_weights() | change).items() if each is not None}
    with pytest.raises(autoeval.InputError, match=f"not a plain ResNet.*{message}"):
        autoeval.load_resnet(saved(tmp_path / "other.safetensors", weights))


def test_weights_that_cannot_be_opened_name_the_cause(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    (tmp_path / "net.pth").write_bytes(b"PK\x03\x04 a pickle")
    faulty = published_weights() | {"bn1.running_var": -np.ones(4)}
    for weights, message in {
        saved(tmp_path / "faulty.safetensors", faulty): "negative variance",
        tmp_path / "net.pth": "pickles",
        "resnet19": "no weights at resnet19",
        "models/net.safetensors": "no weights at models/net",
        "ResNet-50": "resnet50.a1_in1k cannot be fetched.*no route",
    }.items():
        with pytest.raises(autoeval.InputError, match=message):
            autoeval.load_resnet(weights)


@pytest.fixture(scope="module")
def colours():
    """Noise with a tint that gives the class, of which the last is rare."""
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [30, 30, 4])
    images = 0.5 * rng.random((len(labels), 32, 32, 3)) + 0.3 * np.eye(3)[labels, None, None]
    return images.astype(np.float32), np.array(["red", "green", "blue"])[labels]


@pytest.mark.slow
def test_a_head_leaves_the_features_and_fine_tuning_lowers_the_loss(colours, tmp_path):
    (images, labels), published = colours, saved(tmp_path / "net.safetensors")
    backbone = {f"module.{name}": each for name, each in published_weights().items() if "fc" not in name}
    weights = saved(tmp_path / "backbone.safetensors", backbone)
    noise = np.random.default_rng(0).permutation(labels)
    head, tuned = (
        autoeval.train(images, noise, pretrained=weights, size=32, **more)
        for more in ({}, {"fine_tune": True, "epochs": 40})
    )

    def loss(model):
        chances = jax.nn.log_softmax(logits_of(model, images))
        return -chances[np.arange(len(noise)), np.searchsorted(model.classes, noise)].mean()

    for name, first in weights_of(autoeval.load_resnet(published)).items():
        if not name.startswith("head"):
            assert np.array_equal(weights_of(head)[name], first), name
            assert not np.array_equal(weights_of(tuned)[name], first), name
    assert loss(tuned) < 0.9 * loss(head)


def test_the_command_trains_on_a_folder_with_a_damaged_file(colours, tmp_path, monkeypatch, capsys):
    images, labels = colours
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * image)).resize((50, 40)).save(
            tmp_path / "data" / label / f"{index}.png"
        )
    (tmp_path / "data" / "blue" / "0.png").write_bytes(b"damaged")
    saved(tmp_path / "net.safetensors")
    monkeypatch.chdir(tmp_path)
    line = "autoeval train data --out model --pretrained net.safetensors --size 32 --fine-tune --balanced"
    line += " --rule mirror=keep"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.raises(SystemExit) as ended:
        main()
    assert not ended.value.code and "blue/0.png" in capsys.readouterr().err
    model = autoeval.load_model("model")
    assert [step["op"] for step in model.augmentation["steps"]] == ["mirror"]
    read = read_images("data", model.preprocessing, labelled=True)
    assert np.array_equal(np.array(model.classes)[logits_of(model, read.images).argmax(axis=1)], read.labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fine_tune": True}, "needs pretrained weights"),
        ({"pretrained": "resnet18", "channels": 1}, "takes 3 channels"),
        ({"pretrained": "resnet18", "size": 8}, "size must be a whole number from 32"),
    ],
)
def test_settings_that_do_not_fit_are_refused(colours, settings, message):
    with pytest.raises(autoeval.InputError, match=message):
        autoeval.train(*colours, **settings)


@pytest.mark.parametrize(
    ("folder", "configuration", "message"),
    [
        ("a", {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.485, 0.456, 0.406]}}, None),
        ("a", {"architecture": "tv_resnet34", "model_args": {"num_classes": 5, "drop_rate": 0.1}}, None),
        ("a", {"architecture": "resnetblur50"}, "names the architecture resnetblur50"),
        ("a", {"architecture": "resnetaa50"}, "names the architecture resnetaa50"),
        ("a", {"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "sets act_layer"),
        ("a", {"architecture": "resnet18", "global_pool": "max"}, "sets global_pool"),
        ("a", {"architecture": "resnet18", "pretrained_cfg": {"std": [0.5] * 3}}, "and not ImageNet's"),
        ("resnetblur50.bt_in1k", None, "named as a resnetblur"),
    ],
)
def test_a_variant_with_the_same_weights_is_refused(tmp_path, folder, configuration, message):
    (tmp_path / folder).mkdir()
    path = saved(tmp_path / folder / "model.safetensors")
    if configuration:
        path.with_name("config.json").write_text(json.dumps(configuration))
    with pytest.raises(autoeval.InputError, match=message) if message else nullcontext():
        assert len(autoeval.load_resnet(path).classes) == 5
