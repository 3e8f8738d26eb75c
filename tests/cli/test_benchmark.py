"""`benchmark` fits and compares on small made copies of public benchmarks."""

import json
import logging

import numpy as np
import pytest

import autoeval
from autoeval import InputError
from autoeval.data.imagenet import imagenet_synsets
from tests.benchmark_copies import WORDNET_IDS, class_folders, wilds_copy
from tests.helpers import BRIEF_TUNING, DIMMING

QUICK = {"sets": 8, "set_size": 50, "recipe": DIMMING, "intervals": False, "tuning": BRIEF_TUNING}
METHODS = ["linear", "atc_mc"]
OUTPUTS = np.arange(10) * 37
IDS = np.array(WORDNET_IDS)[OUTPUTS]


@pytest.fixture(scope="module")
def stock_model(own_model):
    """It has 1,000 outputs without names, and the digits are ten of them."""
    return lambda images: (own_model(images) + 100) @ np.eye(1000, dtype=np.float32)[OUTPUTS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, seed_set, held_out):
    root, (images, labels) = tmp_path_factory.mktemp("benchmarks"), held_out
    few = np.isin(labels, (3, 8, 9))
    class_folders(root / "val", seed_set[0][:200], IDS[seed_set[1][:200]])
    for name in ("imagenet-r", "imagenet-a"):
        class_folders(root / name, images[few], IDS[labels[few]])
    class_folders(root / "imagenetv2-top-images-format-val", images[:60], OUTPUTS[labels[:60]])
    (root / "CIFAR-10-C").mkdir()
    np.save(root / "CIFAR-10-C" / "labels.npy", np.tile(labels[:40], 5))
    for name, shift in [("fog", 0), ("snow", 1)]:
        levels = [np.roll(images[:40], shift, axis=1) // level for level in range(1, 6)]
        np.save(root / "CIFAR-10-C" / f"{name}.npy", np.concatenate(levels))
    np.savez(root / "test.npz", images=seed_set[0], labels=seed_set[1])
    return root


def test_each_set_of_classes_has_one_fit(stock_model, folder, caplog):
    names = ["imagenet-r", "imagenetv2-top-images-format-val", "imagenet-a"]
    with caplog.at_level(logging.INFO, "autoeval"):
        result = autoeval.benchmark(
            stock_model, [folder / name for name in names], folder / "val", methods=METHODS, **QUICK
        )
    assert "Found ImageNet-V2 in" in caplog.text
    assert "Fit 1 of 2, for imagenet-r, imagenet-a." in caplog.text
    assert (list(result.truth), list(result.rmse)) == (names, METHODS)
    assert result.estimates["imagenet-a"].classes == IDS[[3, 8, 9]].tolist()

    def accuracy(name, restrict):
        return autoeval.score(folder / name, model=stock_model, restrict=restrict).accuracy

    assert result.truth[names[0]] == pytest.approx(accuracy(names[0], True))
    assert result.truth[names[0]] > accuracy(names[0], False)
    assert result.truth[names[1]] == pytest.approx(accuracy(names[1], False))


def test_the_seed_set_below_the_folder_is_no_target(own_model, held_out, tmp_path):
    images, labels = held_out
    for name, rows in [("val", slice(100)), ("new", slice(100, 140))]:
        class_folders(tmp_path / name, images[rows], labels[rows])
    result = autoeval.benchmark(own_model, tmp_path, tmp_path / "val", methods=["atc_mc"], **QUICK)
    assert list(result.truth) == ["new"]
    with pytest.raises(InputError, match="only the fit's own new, val"):
        autoeval.benchmark(own_model, tmp_path, tmp_path / "val", train=tmp_path / "new")


def test_imagenet_v2_skips_a_models_background_class(stock_model, own_model, folder, held_out):
    def model(images):
        return stock_model(images) @ np.eye(1000, 1001, 1, np.float32)

    classes = ["background", *(synset.name for synset in imagenet_synsets().values())]
    target = folder / "imagenetv2-top-images-format-val"
    result = autoeval.benchmark(model, target, folder / "val", classes=classes, methods=["atc_mc"], **QUICK)
    expected = np.mean(own_model(held_out[0][:60] / 255).argmax(axis=1) == held_out[1][:60])
    assert result.truth[target.name] == pytest.approx(expected)


def test_wilds_brings_its_seed_set(tmp_path):
    data_set, _ = wilds_copy(tmp_path, "camelyon17")
    result = autoeval.benchmark(lambda x: x[:, 0, 0, :2], data_set, methods=["atc_mc"], **QUICK)
    assert {name: estimate.images for name, estimate in result.estimates.items()} == {"val": 4, "test": 4}
    assert result.evaluator._state.record.seed_images == 6


def test_what_does_not_fit_fails_before_any_fit(stock_model, own_model, folder, seed_set):
    images, labels = seed_set
    with pytest.raises(InputError, match="`images` or --labelled"):
        autoeval.benchmark(stock_model, folder / "imagenet-r")
    with pytest.raises(InputError, match=f"imagenet-r: The labelled images lack .*: {IDS[9]}"):
        autoeval.benchmark(stock_model, folder / "imagenet-r", images[labels < 9], IDS[labels[labels < 9]])
    with pytest.raises(InputError, match="imagenet-r: The labels are names"):
        autoeval.benchmark(own_model, folder / "imagenet-r", images, labels)
    with pytest.raises(InputError, match="no estimator 'atc'"):
        autoeval.benchmark(own_model, folder / "imagenet-r", images, labels, methods=["atc"])
    with pytest.raises(InputError, match="Two of the folders are named imagenet-r"):
        autoeval.benchmark(own_model, [folder / "imagenet-r"] * 2, images, labels)


def test_the_command_groups_many_nested_targets(command, folder, lenet, few_ops):
    autoeval.save_model(lenet, folder / "lenet")
    line = "benchmark CIFAR-10-C --model lenet --labelled test.npz --method atc_mc --set-size 20"
    written = json.loads(command(f"{line} --latex table.tex --json"))
    assert list(written["methods"]) == ["atc_mc"]
    assert [case["target"] for case in written["targets"]][4:6] == ["fog/5", "snow/1"]
    table = (folder / "table.tex").read_text().partition(r"\begin{tabular}")[2]
    assert "snow" in table
    assert "snow/1" not in table
