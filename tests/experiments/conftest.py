import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest

from autoeval import Step
from autoeval.shifts import recipe as built_in


@pytest.fixture(autouse=True)
def always_brief(brief_fits):
    """These tests are about the experiments' plumbing."""


@pytest.fixture
def light_recipe(monkeypatch):
    """Puts a recipe that compiles quickly in the place of `wide`."""
    steps = [Step("brightness", 0, 1, probability=0.1, family=str(index)) for index in range(12)]
    monkeypatch.setitem(built_in.BUILT_IN, "wide", replace(built_in.WIDE, steps=steps, companion_images=0))


@pytest.fixture(scope="package")
def small_data(tmp_path_factory, digits, seed_set, held_out):
    """A data folder of the bundled digits, without SVHN and without backgrounds."""
    data = tmp_path_factory.mktemp("data")
    (data / "digits" / "mnist").mkdir(parents=True)
    for part, (images, labels) in {"train": (digits[0][:1000], digits[1][:1000]), "t10k": seed_set}.items():
        for kind, array in {"images-idx3": images[..., 0], "labels-idx1": labels.astype(np.uint8)}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (data / f"digits/mnist/{part}-{kind}-ubyte.gz").write_bytes(
                gzip.compress(header + array.tobytes())
            )
    np.savez(data / "digits" / "usps_test.npz", images=held_out[0][:, 1:-1, 1:-1], labels=held_out[1])
    return data
