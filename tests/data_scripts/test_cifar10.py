"""CIFAR-10's test images, and checkpoints that are read without unpickling."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from data_scripts import cifar10
from tests.data_scripts.small_domains import shade, shades

RNG = np.random.default_rng(0)
SHAPES = {"conv1.weight": (4, 3, 2, 1), "bn1.bias": (300,), "linear.weight": (2, 5)}
TENSORS = {name: RNG.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}


def text(value):
    return b"X" + len(value).to_bytes(4, "little") + value.encode()


def integers(*values):
    return b"".join(b"M" + value.to_bytes(2, "little") for value in values)


def checkpoint():
    """Follows the published files, but unpickling it would fail: the module that it calls does not exist."""
    keys = {name: str(900 - index) for index, name in enumerate(TENSORS)}
    entries = b""
    for name, array in TENSORS.items():
        storage = text("storage") + text(keys[name]) + text("cuda:0") + integers(array.size)
        layout = b"(%bt(%bt" % (integers(*array.shape), integers(*(stride // 4 for stride in array.strides)))
        entries += text(f"module.{name}") + b"cabsent\nrebuild\nq\x06((%bNtQK\x00%btR" % (storage, layout)
    order = sorted(TENSORS, key=keys.get)
    pickles = [
        *[integers(1001)] * 3,
        b"}(%b}(%buu" % (text("state_dict"), entries),
        b"](%be" % b"".join(text(keys[name]) for name in order),
    ]
    storages = (TENSORS[name].size.to_bytes(8, "little") + TENSORS[name].tobytes() for name in order)
    return b"".join([*(b"\x80\x02%b." % each for each in pickles), *storages])


@pytest.fixture
def serve(publish, server, monkeypatch):
    def with_checkpoint(content):
        for name, file in cifar10.NETWORKS.items():
            server.files[file.name] = content
            checksum = f"sha256:{hashlib.sha256(content).hexdigest()}"
            monkeypatch.setitem(cifar10.NETWORKS, name, replace(file, checksum=checksum))

    values = {"truck/a": 30, "cat/b": 20, "cat/a": 10, "airplane/z": 0}
    publish(
        cifar10.IMAGES, {f"test/{path}.png": shade(v, 32, 32, "RGB", "PNG") for path, v in values.items()}
    )
    return with_checkpoint


def assert_tensors(path):
    read = load_file(path)
    assert read.keys() == TENSORS.keys()
    for name, array in TENSORS.items():
        np.testing.assert_array_equal(read[name], array, strict=True)


def test_images_are_sorted_by_path_and_tensors_are_read_without_unpickling(build, serve, tmp_path):
    serve(checkpoint())
    assert not build("cifar10")
    folder = tmp_path / "data" / "cifar10"
    with np.load(folder / "test.npz") as stored:
        np.testing.assert_array_equal(stored["images"], shades([0, 10, 20, 30], 32, 32, 3), strict=True)
        assert stored["labels"].tolist() == [0, 1, 1, 2]
    assert_tensors(folder / "resnet20.safetensors")
    assert_tensors(folder / "resnet56.safetensors")


def test_a_changed_checkpoint_is_refused(build, serve, server, tmp_path):
    serve(checkpoint())
    server.files[cifar10.NETWORKS["resnet20"].name] += b"\0"
    assert "published checksum" in build("cifar10")
    assert not list(tmp_path.rglob("resnet20*"))
