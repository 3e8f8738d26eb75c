"""Sets past the limits of memory. The limits are lowered here, so that small sets cross them."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from autoeval import InputError
from autoeval.data import images as large_arrays
from autoeval.data.images import joined
from autoeval.data.preprocessing import Preprocessing
from autoeval.io import dataset as large_sets
from autoeval.io.dataset import Dataset, hold
from autoeval.io.readers import open_images

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 12, 12, 3), np.uint8)
LABELS = np.arange(40) % 4


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(large_sets, "MOST_VALUES", 1000)
    monkeypatch.setattr(large_arrays, "MOST_BYTES_IN_MEMORY", 1000)


def held(given, side=12):
    return hold(Dataset.of(open_images(given), LABELS), Preprocessing(side, side, 3))


def test_files_are_held_as_bytes_on_disk_without_the_unreadable(tmp_path):
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / f"{index:02}.png")
    (tmp_path / "07.png").write_bytes(b"damaged")
    read = held(tmp_path)
    assert isinstance(read.images.base, np.memmap) and read.images.dtype == np.uint8
    np.testing.assert_array_equal(read.images, np.delete(IMAGES, 7, axis=0))
    np.testing.assert_array_equal(read.labels, np.delete(LABELS, 7))


def test_an_array_is_resized_as_pillow_does():
    expected = [Image.fromarray(image).resize((8, 8), Image.Resampling.BILINEAR) for image in IMAGES]
    np.testing.assert_allclose(held(IMAGES, 8).images, np.array(expected, float), atol=1)


def test_an_array_of_the_right_form_is_not_copied():
    assert np.shares_memory(held(IMAGES).images, IMAGES)


def test_a_set_past_the_limit_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(large_sets, "MOST_STORED_BYTES", 5000)
    with pytest.raises(InputError, match=r"shape \(40, 8, 8, 3\), which is past the limit"):
        held(IMAGES, 8)


def test_a_full_disk_stops_only_a_set_that_is_too_large_for_memory(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
    np.testing.assert_array_equal(joined([IMAGES], IMAGES.shape, np.uint8), IMAGES)
    blocks = iter([IMAGES])
    with pytest.raises(InputError, match="Set TMPDIR"):
        joined(blocks, (50_000, 224, 224, 3), np.uint8)
    assert next(blocks) is IMAGES
