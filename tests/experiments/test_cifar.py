"""The CIFAR-10 study: its networks, its halves, its held-out ops, and a run on a small made copy."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import autoeval
from autoeval import Recipe, Step
from autoeval.shifts.recipe import BUILT_IN
from experiments import cifar
from experiments.common import Preset
from experiments.datasets import Labelled
from experiments.networks import CifarResNet
from experiments.render import DATA, read_results, rmse, where

RNG = np.random.default_rng(0)
LABELS = np.arange(400) % 10
TEST = Labelled(
    np.uint8(RNG.integers(100, size=(400, 32, 32, 3)) + RNG.integers(150, size=(10, 1, 1, 3))[LABELS]), LABELS
)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A ResNet-8 with the published files' names."""
    rng, stored = np.random.default_rng(0), {}
    layers = {("conv1", "bn1"): (16, 3)}
    for stage, (width, inputs) in enumerate([(16, 16), (32, 16), (64, 32)], 1):
        for k in (1, 2):
            layers[f"layer{stage}.0.conv{k}", f"layer{stage}.0.bn{k}"] = width, (inputs if k == 1 else width)
    for (convolution, norm), (width, inputs) in layers.items():
        stored[f"{convolution}.weight"] = rng.normal(size=(width, inputs, 3, 3)) / (4 * inputs) ** 0.5
        stored |= {f"{norm}.{part}": rng.uniform(0.5, 1.5, width) for part in ("weight", "running_var")}
        stored |= {f"{norm}.{part}": rng.normal(0, 0.2, width) for part in ("bias", "running_mean")}
    stored |= {"linear.weight": rng.normal(size=(10, 64)), "linear.bias": rng.normal(size=10)}
    path = tmp_path_factory.mktemp("data") / "cifar10" / "resnet20.safetensors"
    path.parent.mkdir()
    save_file({name: np.float32(values) for name, values in stored.items()}, path)
    np.savez(path.with_name("test.npz"), images=TEST.images, labels=TEST.labels)
    return path


def in_pytorch(path, images):
    torch = pytest.importorskip("torch")
    functional, stored = (
        torch.nn.functional,
        {name: torch.tensor(array) for name, array in load_file(path).items()},
    )

    def layer(maps, block, k, stride=1):
        maps = functional.conv2d(maps, stored[f"{block}conv{k}.weight"], stride=stride, padding=1)
        parts = (stored[f"{block}bn{k}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(maps, *parts)

    inputs = (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    maps = layer(torch.tensor(inputs, dtype=torch.float32).permute(0, 3, 1, 2), "", 1).relu()
    for stage in (1, 2, 3):
        for index in range(sum(name.startswith(f"layer{stage}") for name in stored) // 10):
            block, stride = f"layer{stage}.{index}.", 2 if stage > 1 and not index else 1
            change = layer(layer(maps, block, 1, stride).relu(), block, 2)
            added = (change.shape[1] - maps.shape[1]) // 2
            maps = (change + functional.pad(maps[..., ::stride, ::stride], (0, 0, 0, 0, added, added))).relu()
    return functional.linear(maps.mean((2, 3)), stored["linear.weight"], stored["linear.bias"]).numpy()


@pytest.mark.parametrize("published", [None, "resnet56"])
def test_the_resnets_logits_equal_pytorchs(weights, published):
    if published:
        weights = Path(os.environ.get("AUTOEVAL_DATA", "data"), "cifar10", f"{published}.safetensors")
        if not weights.exists():
            pytest.skip("AUTOEVAL_DATA has no CIFAR-10")
    images = np.float32(TEST.images[:2] / 255)
    np.testing.assert_allclose(CifarResNet(weights)(images)[0], in_pytorch(weights, images), 1e-3, 1e-3)


def write_cifar_10_c(folder, order):
    folder.mkdir()
    noise = np.random.default_rng(1).integers(6, size=(5, *TEST.images.shape), dtype=np.uint8)
    np.save(folder / "shot_noise.npy", np.concatenate(TEST.images[order] + noise))
    np.save(folder / "labels.npy", np.tile(TEST.labels[order], 5))
    return folder


def test_cifar_10_c_is_scored_on_one_half_whatever_its_order(tmp_path):
    order, scored = np.random.default_rng(2).permutation(400), np.arange(0, 400, 2)
    targets = cifar.read_targets([write_cifar_10_c(tmp_path / "CIFAR-10-C", order)], TEST, scored)
    assert list(targets) == [f"shot_noise/{severity}" for severity in range(1, 6)]
    images, labels, _ = targets["shot_noise/4"](np.arange)
    expected = TEST.take(order[order % 2 == 0])
    assert (images - expected.images).max() < 6 and labels.tolist() == expected.labels.tolist()


@pytest.mark.parametrize("corruption", autoeval.CORRUPTIONS)
def test_a_corruption_has_a_kind_whose_recipe_lacks_the_ops_like_it(corruption):
    kind = cifar.kind_of(f"{corruption}/3")
    assert kind == cifar.kind_of(f"cifar-10.1-c/{corruption.title().replace('_', '-')}_3") != cifar.NEW_IMAGES
    used = {
        step.op for step in cifar.without_resembling(Recipe.named("photo"), kind).steps if step.probability
    }
    alike = {"jpeg_compression": "compression", "pixelate": "resolution", "fog": "fade"}
    assert len(used) > 12 and used.isdisjoint([*corruption.split("_"), alike.get(corruption)])


@pytest.mark.slow
@pytest.mark.usefixtures("brief_studies")
def test_the_study_scores_published_and_drawn_targets(weights, tmp_path, monkeypatch):
    def colours(images):
        return np.concatenate([images.mean(axis=(1, 2)), np.ones((len(images), 1), np.float32)], axis=1)

    monkeypatch.setitem(
        cifar.SIZES, Preset.QUICK, cifar.Sizes((0,), ("ResNet-20",), (2,), 50, (12, 40), (16, 40))
    )
    monkeypatch.setattr(autoeval, "CORRUPTIONS", ("fog", "snow"))
    steps = [Step("invert", 0, 1, probability=0.1, family=str(index)) for index in range(12)]
    monkeypatch.setitem(
        BUILT_IN, "photo", Recipe("light", steps, companion_images=0.5, validation_images=0.4)
    )
    monkeypatch.setattr(autoeval, "make_metaset", partial(autoeval.make_metaset, encoder=colours))
    data = shutil.copytree(weights.parents[1], tmp_path / "data")
    (data / "cifar10" / "train_data").mkdir()
    (new := data / "cifar10" / "new").mkdir()
    np.save(new / "cifar10.1_v6_data.npy", TEST.images[:30, ::-1])
    np.save(new / "cifar10.1_v6_labels.npy", TEST.labels[:30])
    cifar.main(data, tmp_path)
    results, page = read_results(tmp_path / DATA), (tmp_path / "results.md").read_text("utf-8")
    rows = results.of("estimate", method=cifar.MIX_GIVEN)
    assert list(rows.target) == ["cifar10.1_v6", "fog/2", "snow/2"] and list(rows.images) == [30, 50, 50]
    truth = autoeval.score(TEST.images[:30, ::-1], TEST.labels[:30], model=CifarResNet(weights)).accuracy
    assert rows.truth.iloc[0] == pytest.approx(truth) and "drawn by this library's engine" in page
    for kind in (cifar.NEW_IMAGES, "weather"):  # They are never pooled.
        assert f"| autoeval, mix given | {100 * rmse(where(rows, group=kind)):.2f} |\n" in page.replace(
            "*", ""
        )
