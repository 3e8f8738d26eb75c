import jax
import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import autoeval
from autoeval.opinions.companion import companion_recipe
from experiments import held_out
from experiments.datasets import Labelled

KEY = jax.random.key(0)
PICTURE = Image.fromarray(load_sample_images().images[0]).resize((60, 40))


def applied(op, picture, magnitude):
    return 255 * np.asarray(jax.jit(op)(np.float32(picture) / 255, np.float32(magnitude), KEY))


@pytest.mark.parametrize("picture", [PICTURE, Image.new("RGB", (60, 40), (9, 200, 0))])
def test_equalise_is_pillows(picture):
    np.testing.assert_allclose(applied(held_out.equalise, picture, 0), ImageOps.equalize(picture), atol=0.01)


def test_shear_is_pillows_away_from_the_edges():
    expected = PICTURE.transform(PICTURE.size, Image.AFFINE, (1, 0.3, -6, 0, 1, 0), Image.BILINEAR)
    np.testing.assert_allclose(
        applied(held_out.shear, PICTURE, 0.3)[:, 8:-8], np.array(expected)[:, 8:-8], atol=1.5
    )


def test_cutout_covers_its_share_and_warm_light_has_a_black_bodys_colour():
    white = np.full((40, 40, 3), 255)
    assert np.mean(applied(held_out.cutout, white, 0.5) < 200) == 0.25
    # In sRGB, one of 3,000 K is about #ffb46b.
    np.testing.assert_allclose(
        applied(held_out.colour_temperature, white, 3000)[0, 0], [255, 180, 107], atol=4
    )


def test_transformed_targets_have_every_image_once():
    images = np.random.default_rng(0).random((20, 24, 24, 3), np.float32)
    versions = held_out.with_transformed({"noise": Labelled(images, np.arange(20))})
    assert list(versions) == ["noise", "noise-A", "noise-B"]
    for name in ("noise-A", "noise-B"):
        assert sorted(versions[name].labels) == list(range(20))
        assert np.abs(versions[name].images - images[versions[name].labels]).mean() > 0.05


@pytest.mark.parametrize("name", ["wide", "photo", "imaging", "paper"])
def test_neither_the_sets_nor_the_companion_have_a_held_out_op(name):
    def ops(recipe):
        steps = [*recipe.steps, *(companion_recipe(recipe).steps if recipe.companion_images else ())]
        return {step.op for step in steps if step.probability}

    recipe = autoeval.Recipe.named(name)
    assert ops(held_out.without_held_out(recipe)) == ops(recipe) - held_out.HELD_OUT
