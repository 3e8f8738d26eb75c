from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import autoeval
from autoeval import Background, Op, Recipe, Step
from autoeval.shifts.ops import packed
from tests.shifts.test_ops import PICTURES, REFERENCES, TOLERANCE

PAPER = Recipe.named("paper")
LIKE_PILLOW = [name for name in REFERENCES if autoeval.OPS[name].on_bytes]

# Pillow rounds down where we round to the nearest level.
TOLERANCE_FOR_BYTES = TOLERANCE + 0.5 + 1e-3


@pytest.mark.parametrize("channels", [1, 3])
def test_packing_keeps_bytes_and_rounds_floats(channels):
    floats = np.random.default_rng(0).random((2, 9, 31, channels), np.float32)
    pixels = np.rint(255 * floats).astype(np.uint8)
    for images in (pixels, floats):
        np.testing.assert_allclose(255 * packed.unpack(packed.pack(images), channels), pixels, atol=1e-4)


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("name", LIKE_PILLOW)
def test_equals_pillow(name, picture):
    reference, cases = REFERENCES[name]
    pixels, on_bytes = np.atleast_3d(PICTURES[picture]), autoeval.OPS[name].on_bytes
    expected = [np.atleast_3d(reference(Image.fromarray(PICTURES[picture]), case)) for case in cases]
    found = jax.jit(jax.vmap(lambda case: on_bytes(packed.pack(pixels), case, None)))(np.array(cases))
    np.testing.assert_allclose(
        255 * packed.unpack(found, pixels.shape[2]), expected, atol=TOLERANCE_FOR_BYTES
    )


@jax.jit
def translated_both_ways(pixels, distance, key):
    as_floats = autoeval.OPS["translation"].apply(pixels / 255, distance, key)
    return packed.unpack(packed.translation(packed.pack(pixels), distance, key), 3), as_floats


@given(distance=st.floats(-3, 3), seed=st.integers(0, 1000))
def test_a_translation_equals_that_of_floats(distance, seed):
    found, expected = translated_both_ways(PICTURES["noise"], distance, jax.random.key(seed))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("style", "channels"), [("paste", 3), ("invert", 1)])
def test_the_two_versions_of_the_paper_recipe_differ_by_rounding(seed_set, style, channels):
    images = np.broadcast_to(seed_set[0][..., :1], (*seed_set[0].shape[:3], channels))
    recipes = (
        replace(each, background=Background(style=style))
        for each in (PAPER, Recipe.named("paper", version=1))
    )
    new, old = (
        [autoeval.draw_set(images, seed_set[1], number, recipe=recipe, set_size=24) for number in range(6)]
        for recipe in recipes
    )
    assert len({op for each in new for op in each.ops}) == 6
    for found, expected in zip(new, old, strict=True):
        np.testing.assert_array_equal(found.masks, expected.masks)
        np.testing.assert_allclose(255 * found.images, np.rint(255 * found.images), atol=1e-4)
        assert 255 * np.abs(found.images - expected.images).mean() < 0.7


def test_other_ops_get_floats_in_an_eight_bit_recipe(seed_set):
    # Its name is that of an op with a form for bytes.
    squared = Op("brightness", lambda image, magnitude, key: image**2)
    recipe = Recipe("mine", [Step(squared, 0, 1), Step("gamma", 0, 0)], eight_bit=True)
    drawn = autoeval.draw_set(seed_set[0], np.arange(len(seed_set[0])), 0, recipe=recipe, set_size=24)
    np.testing.assert_allclose(drawn.images, (seed_set[0][drawn.labels] / 255) ** 2, atol=0.51 / 255)


def test_an_unknown_version_is_refused():
    with pytest.raises(autoeval.InputError, match=r"no recipe paper of version 9.*paper 1, paper 2"):
        Recipe.named("paper", version=9)
