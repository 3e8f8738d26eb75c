"""Public benchmarks are read as their publishers' loaders read them."""

import numpy as np
import pytest

from autoeval import Files, InputError, read_benchmark
from autoeval.data.images import to_float
from autoeval.data.labels import class_indices
from autoeval.data.preprocessing import PillowPreprocessing
from tests.benchmark_copies import WORDNET_IDS, class_folders, wilds_copy
from tests.helpers import open_labelled, read_images

PIXELS = np.random.RandomState(0).randint(0, 256, (200, 8, 8, 3), np.uint8)
LABELS = np.tile(np.arange(4, dtype=np.uint8), 5)


def folders(path, names=WORDNET_IDS[:3]):
    return class_folders(path, PIXELS[: len(names)], names)


def save(folder, **arrays):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def test_imagenet_v2_has_numbers_for_folders(tmp_path):
    name = "imagenetv2-matched-frequency-format-val"
    folders(tmp_path / name, [10, 100, 2, 998])
    found = read_benchmark(tmp_path)
    assert (found.layout, list(found.targets), found.restricted) == ("ImageNet-V2", [name], ())
    assert class_indices(open_labelled(found.targets[name])[2], 1000, None).tolist() == [10, 100, 2, 998]


def test_imagenet_r_and_a_are_restricted_and_sketch_is_not(tmp_path):
    for name in ("imagenet-a", "imagenet-r", "imagenet-sketch/sketch", "imagenet-real"):
        folders(tmp_path / name)
    (tmp_path / "imagenet-r" / "README.txt").write_text("n01440764 tench")
    folders(tmp_path / "renamed", WORDNET_IDS[::5])
    found = read_benchmark(tmp_path)
    assert found.restricted == ("imagenet-a", "imagenet-r", "renamed")
    assert found.targets["imagenet-sketch/sketch"] == tmp_path / "imagenet-sketch" / "sketch"
    assert str(read_benchmark(tmp_path / "imagenet-r")).startswith("Found ImageNet-R in ")


def test_imagenet_c_is_named_by_corruption_and_severity_at_any_depth(tmp_path, monkeypatch):
    for name in ("fog/1", "fog/2", "noise/shot_noise/5", "extra/spatter/1"):
        folders(tmp_path / name)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(read_benchmark(tmp_path).targets) == ["spatter/1", "fog/1", "fog/2", "shot_noise/5"]
    monkeypatch.chdir(tmp_path / "fog")
    assert list(read_benchmark(".").targets) == ["fog/1", "fog/2"]
    folders(tmp_path / "weather/fog/1")
    with pytest.raises(InputError, match="both have a target fog/1"):
        read_benchmark(tmp_path)


def test_imagenet_c_is_not_cropped_again(tmp_path):
    folder = folders(tmp_path / "fog" / "1")
    crop = {"crop_height": 8, "crop_width": 8, "rounds_to_even": True}
    convert = PillowPreprocessing(11, 11, 3, "crop", interpolation="bicubic", **crop)
    for given, is_whole in [(read_benchmark(tmp_path).targets["fog/1"], True), (Files(folder), False)]:
        seen = convert.model_input(read_images(given, convert).images)
        assert np.array_equal(seen, to_float(PIXELS[:3])) == is_whole


def test_cifar_10_c_has_its_severities_one_after_another(tmp_path):
    save(tmp_path, fog=PIXELS[:20], spatter=PIXELS[20:40], labels=LABELS)
    targets = read_benchmark(tmp_path).targets
    assert list(targets) == [f"{name}/{level}" for name in ("fog", "spatter") for level in range(1, 6)]
    images, labels = targets["spatter/2"]
    assert isinstance(images, np.memmap)
    assert np.array_equal(images, PIXELS[24:28])
    assert labels.tolist() == [0, 1, 2, 3]


def test_cifar_10_1_and_the_datacv_targets_are_pairs(tmp_path):
    for version, count in [("v4", 7), ("v6", 6)]:
        arrays = {"data": PIXELS[:count], "labels": LABELS[:count]}
        save(tmp_path / "datasets", **{f"cifar10.1_{version}_{key}": value for key, value in arrays.items()})
    for number in (10, 2):
        save(tmp_path / "cifar10-f-32" / str(number), data=PIXELS[:number], labels=LABELS[:number])
    save(tmp_path / "train_data", new_data_000=PIXELS[:20], labels=LABELS)
    sizes = [(name, *map(len, pair)) for name, pair in read_benchmark(tmp_path).targets.items()]
    assert sizes == [
        ("cifar10-f-32/2", 2, 2),
        ("cifar10-f-32/10", 10, 10),
        ("cifar10.1_v4", 7, 7),
        ("cifar10.1_v6", 6, 6),
    ]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "no benchmark in"),
        ({"data": PIXELS}, r"no .* labels at .*labels\.npy"),
        ({"data": PIXELS, "labels": LABELS}, "does not fit data.npy: There are 200 images but 20 labels"),
        ({"fog": PIXELS[:7], "labels": LABELS[:7]}, "not five equal severities"),
        ({"data": np.array([{}]), "labels": LABELS}, "never unpickled"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    save(tmp_path, **arrays)
    with pytest.raises(InputError, match=message):
        read_benchmark(tmp_path)


# The rows and labels that the loaders of wilds 2.0.0 give on the same copies. The first is the seed set.
FROM_WILDS = {
    "camelyon17": {
        "id_val": ([2, 3, 14, 15, 18, 19], [0, 1, 0, 1, 0, 1]),
        "val": ([4, 5, 6, 7], [0, 1, 0, 1]),
        "test": ([8, 9, 10, 11], [0, 1, 0, 1]),
    },
    "fmow": {
        "id_val": ([16, 17], [61, 1]),
        "id_test": ([24, 25], [61, 1]),
        "val": ([18, 19, 20, 21], [61, 1, 61, 1]),
        "test": ([30, 31], [61, 1]),
    },
    "iwildcam": {
        "id_val": ([9, 10, 11], [0, 1, 2]),
        "id_test": ([12, 13, 14], [0, 1, 2]),
        "val": ([3, 4, 5], [0, 1, 2]),
        "test": ([6, 7, 8], [0, 1, 2]),
    },
    "rxrx1": {
        "id_test": ([3, 4, 5], [0, 1, 2]),
        "val": ([6, 7, 8, 9, 10, 11], [0, 1, 2, 0, 1, 2]),
        "test": ([12, 13, 14, 15, 16, 17], [0, 1, 2, 0, 1, 2]),
    },
}


@pytest.mark.parametrize("name", FROM_WILDS)
def test_wilds_has_the_splits_of_its_own_loaders(tmp_path, name):
    folder, files = wilds_copy(tmp_path, name)
    found = read_benchmark(folder)
    splits = {next(iter(FROM_WILDS[name])): found.seed_set, **found.targets}
    assert FROM_WILDS[name] == {
        split: (list(map(files.index, images.names)), labels.tolist())
        for split, (images, labels) in splits.items()
    }


def test_wilds_sets_that_cannot_be_read_say_why(tmp_path):
    folder, files = wilds_copy(tmp_path, "fmow")
    (folder / files[16]).unlink()
    with pytest.raises(InputError, match=r"lists images/rgb_img_16\.png, which .* lacks"):
        read_benchmark(folder)
    table = folder / "rgb_metadata.csv"
    table.write_text(table.read_text().replace("zoo", "circus"))
    with pytest.raises(InputError, match="none of the data set's classes"):
        read_benchmark(folder)
    table.write_text(table.read_text().replace("2012", "soon"))
    with pytest.raises(InputError, match="not as WILDS ships it"):
        read_benchmark(folder)
    table.unlink()
    with pytest.raises(InputError, match="camelyon17, fmow, iwildcam, rxrx1"):
        read_benchmark(folder)
