import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from autoeval.shifts.ops import base as ops

# In grey levels of 255. Pillow rounds to whole levels at each step, and we do not.
TOLERANCE = 1.5

PHOTOGRAPH = load_sample_image("china.jpg")[150:378:6, 200:470:6] // 2 + 40
NOISE = np.random.default_rng(0).integers(20, 230, (13, 9, 3), np.uint8)
PICTURES = {"photograph": PHOTOGRAPH, "noise": NOISE, "grey": NOISE[..., 0]}

# Each op's neutral and full strength.
STRENGTHS = {
    "autocontrast": (0, 1),
    "rotation": (0, 30),
    "colour": (1, 0.1),
    "brightness": (1, 1.9),
    "sharpness": (1, 0.1),
    "translation": (0, 0.1),
    "contrast": (1, 0.1),
}


def _pillow_translate(picture, right, down):
    shift = (1, 0, -right * picture.width, 0, 1, -down * picture.height)
    return picture.transform(picture.size, Image.Transform.AFFINE, shift)


FACTORS = [(0.0,), (0.1,), (0.7,), (1.9,)]
REFERENCES = [
    (ops.autocontrast, lambda p, s: Image.blend(p, ImageOps.autocontrast(p), s), [(1.0,), (0.4,)]),
    (ops.brightness, lambda p, f: ImageEnhance.Brightness(p).enhance(f), FACTORS),
    (ops.colour, lambda p, f: ImageEnhance.Color(p).enhance(f), FACTORS),
    (ops.contrast, lambda p, f: ImageEnhance.Contrast(p).enhance(f), FACTORS),
    (ops.sharpness, lambda p, f: ImageEnhance.Sharpness(p).enhance(f), FACTORS),
    (ops.rotate, lambda p, d: p.rotate(d, Image.Resampling.BILINEAR), [(-29.0,), (7.5,), (131.0,)]),
    (ops.translate, _pillow_translate, [(0.21, 0.0), (-0.13, 0.31), (1.2, 0.0)]),
]


def as_float(pixels):
    return jnp.asarray(np.atleast_3d(pixels), jnp.float32) / 255


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize(("op", "reference", "cases"), REFERENCES, ids=[r[0].__name__ for r in REFERENCES])
def test_equals_pillow(op, reference, cases, picture):
    pixels = PICTURES[picture]
    expected = np.stack([np.atleast_3d(reference(Image.fromarray(pixels), *case)) for case in cases])
    batched = jax.jit(jax.vmap(lambda case: op(as_float(pixels), *case)))(jnp.array(cases))
    np.testing.assert_allclose(batched * 255, expected, atol=TOLERANCE)
    if picture == "noise":
        np.testing.assert_allclose(op(as_float(pixels), *cases[0]) * 255, expected[0], atol=TOLERANCE)


@pytest.mark.parametrize("name", ops.OPS)
def test_neutral_strength_keeps_the_image_and_full_strength_changes_it(name):
    image, apply = as_float(PHOTOGRAPH), jax.jit(ops.OPS[name].apply)
    neutral, full = (apply(image, float(strength), jax.random.key(0)) for strength in STRENGTHS[name])
    np.testing.assert_allclose(neutral, image, atol=1e-6)
    assert np.abs(full - image).mean() > 2 / 255


@pytest.mark.parametrize("name", ops.OPS)
@given(magnitude=st.floats(-3, 3), seed=st.integers(0, 1000))
def test_any_magnitude_stays_in_range(name, magnitude, seed):
    image = np.random.default_rng(seed).random((6, 5, 3), np.float32)
    result = np.asarray(jax.jit(ops.OPS[name].apply)(image, magnitude, jax.random.key(seed)))
    assert result.shape == image.shape
    assert result.min() >= 0 and result.max() <= 1 + 1e-6


def test_autocontrast_leaves_a_constant_channel():
    image = as_float(NOISE).at[..., 1].set(0.3)
    result = ops.autocontrast(image, 1.0)
    np.testing.assert_array_equal(result[..., 1], image[..., 1])
    assert (result[..., 0].min(), result[..., 0].max()) == pytest.approx((0, 1), abs=1e-6)


def test_brightness_and_contrast_differ_on_a_constant_image():
    image = as_float(np.full((4, 4, 3), 100))
    np.testing.assert_allclose(ops.brightness(image, 0.5) * 255, 50, atol=1e-3)
    np.testing.assert_allclose(ops.contrast(image, 0.5) * 255, 100, atol=1e-3)


def test_zero_contrast_gives_the_mean():
    np.testing.assert_allclose(ops.contrast(as_float([[0, 100], [0, 100]]), 0.0) * 255, 50, atol=1e-3)


@pytest.mark.parametrize("side", [12, 7])
def test_quarter_turn_equals_rot90(side):
    ramp = as_float(np.arange(side * side).reshape(side, side))
    np.testing.assert_allclose(ops.rotate(ramp, 90.0), np.rot90(ramp), atol=1e-5)
