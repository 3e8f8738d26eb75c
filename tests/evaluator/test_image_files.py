"""What is found while image files are read reaches the user of `fit`, `estimate` and `score`."""

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import autoeval
from tests.helpers import PAPERS_METHODS


def saved(folder, images, labels, bits=8):
    for index, (image, label) in enumerate(zip(images[..., 0], labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        deep = np.uint16(np.rint(image / 255 * (2**bits - 1)))
        Image.fromarray(image if bits == 8 else deep).save(folder / str(label) / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def fragile(own_model):
    """It gives NaN for an image whose whole first row is exactly this grey, which no shift makes."""
    return lambda images: jnp.where(
        (jnp.rint(255 * images[:, 0, :, 0]) == 77).all(axis=1)[:, None], jnp.nan, own_model(images)
    )


@pytest.fixture(scope="module")
def ten_bit_evaluator(fragile, seed_set, quick_fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ten bits")
    images = saved(folder / "seed", *seed_set, bits=10)
    quick_fit(fragile, images, bit_depth=10, sets=8, channels=1, **PAPERS_METHODS).save(folder / "evaluator")
    return autoeval.load(folder / "evaluator", model=fragile)


def test_an_evaluator_keeps_its_bit_depth_and_a_target_may_have_its_own(
    ten_bit_evaluator, held_out, tmp_path
):
    expected = pytest.approx(ten_bit_evaluator.estimate(held_out[0]).by_method, abs=1e-3)
    assert ten_bit_evaluator.estimate(saved(tmp_path / "a", *held_out, bits=10)).by_method == expected
    assert (
        ten_bit_evaluator.estimate(saved(tmp_path / "b", *held_out, 12), bit_depth=12).by_method == expected
    )
    dark = ten_bit_evaluator.estimate(tmp_path / "a", bit_depth=16)
    assert "blank_images" in [each.code for each in dark.warnings]


def test_nan_names_its_file(fragile, ten_bit_evaluator, seed_set, held_out, tmp_path, capsys):
    images, labels = held_out[0].copy(), held_out[1]
    images[41, 0] = 77
    saved(tmp_path, images, labels)
    for run in (
        lambda: ten_bit_evaluator.estimate(tmp_path),
        lambda: autoeval.score(tmp_path, model=fragile, channels=1),
        lambda: autoeval.make_metaset(fragile, tmp_path, channels=1, recipe="paper"),
        lambda: autoeval.make_metaset(fragile, *seed_set, train=tmp_path, recipe="paper"),
    ):
        with pytest.raises(autoeval.InputError, match=rf"NaN .* 1 of the .*: {labels[41]}/41\.png\.$"):
            run()
    assert capsys.readouterr().err.count(f"Found 297 images in {tmp_path}; 10 classes (0, 1,") == 2
