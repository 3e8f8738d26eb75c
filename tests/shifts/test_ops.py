import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from sklearn.datasets import load_sample_image

from autoeval import OPS, InputError, Recipe, Step
from autoeval.shifts.ops.autoaugment import translate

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
    "shear_x": (0, 0.3),
    "shear_y": (0, 0.3),
    "translate_x": (0, 0.45),
    "translate_y": (0, 0.45),
    "equalise": (0, 1),
    "solarise": (0, 1),
    "posterise": (8, 4),
    "cutout": (0, 0.5),
    "sample_pairing": (0, 0.4),
}


def _pillow_translate(picture, right, down):
    shift = (1, 0, -right * picture.width, 0, 1, -down * picture.height)
    return picture.transform(picture.size, Image.Transform.AFFINE, shift)


def _pillow_shear(picture, across, down):
    matrix = (1, across, 0, down, 1, 0)
    return picture.transform(picture.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


FACTORS = [0.0, 0.1, 0.7, 1.9]
REFERENCES = {
    "autocontrast": (lambda p, s: Image.blend(p, ImageOps.autocontrast(p), s), [1.0, 0.4]),
    "brightness": (lambda p, f: ImageEnhance.Brightness(p).enhance(f), FACTORS),
    "colour": (lambda p, f: ImageEnhance.Color(p).enhance(f), FACTORS),
    "contrast": (lambda p, f: ImageEnhance.Contrast(p).enhance(f), FACTORS),
    "sharpness": (lambda p, f: ImageEnhance.Sharpness(p).enhance(f), FACTORS),
    "rotation": (lambda p, d: p.rotate(d, Image.Resampling.BILINEAR), [-29.0, 7.5, 131.0]),
    "translate_x": (lambda p, s: _pillow_translate(p, s, 0), [0.21, -0.13, 1.2]),
    "translate_y": (lambda p, s: _pillow_translate(p, 0, s), [0.31, -0.21]),
    "shear_x": (lambda p, m: _pillow_shear(p, m, 0), [0.29, -0.17]),
    "shear_y": (lambda p, m: _pillow_shear(p, 0, m), [0.29, -0.17]),
    "equalise": (lambda p, s: Image.blend(p, ImageOps.equalize(p), s), [1.0, 0.4]),
    "solarise": (lambda p, s: ImageOps.solarize(p, round(256 * (1 - s))), [0.0, 0.5, 0.7, 1.0]),
    "posterise": (lambda p, bits: ImageOps.posterize(p, int(bits)), [1.0, 4.0, 8.0]),
}
KEY = jax.random.key(0)


def run(name, image, magnitude):
    return OPS[name].apply(image, magnitude, KEY)


def as_float(pixels):
    return jnp.asarray(np.atleast_3d(pixels), jnp.float32) / 255


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("name", REFERENCES)
def test_equals_pillow(name, picture):
    pixels, (reference, cases) = PICTURES[picture], REFERENCES[name]
    expected = np.stack([np.atleast_3d(reference(Image.fromarray(pixels), case)) for case in cases])
    batched = jax.jit(jax.vmap(lambda case: run(name, as_float(pixels), case)))(jnp.array(cases))
    np.testing.assert_allclose(batched * 255, expected, atol=TOLERANCE)
    if picture == "noise":
        np.testing.assert_allclose(run(name, as_float(pixels), cases[0]) * 255, expected[0], atol=TOLERANCE)


def test_a_diagonal_translation_equals_pillows():
    expected = _pillow_translate(Image.fromarray(NOISE), -0.13, 0.31)
    np.testing.assert_allclose(translate(as_float(NOISE), -0.13, 0.31) * 255, expected, atol=1e-3)


def test_cutout_covers_a_grey_square():
    covered = np.asarray(
        jax.vmap(OPS["cutout"].apply, (None, None, 0))(np.zeros((20, 40, 1)), 0.5, jax.random.split(KEY, 50))
    )
    heights, widths = (covered.any(axis=axis).sum(axis=(1, 2)) for axis in (2, 1))
    assert set(np.unique(covered)) == {0, 0.5} and heights.max() == widths.max() == 10 > heights.min()


@pytest.mark.parametrize("name", OPS)
def test_every_op_has_the_documented_signature_and_changes_an_image(name):
    op, image = OPS[name], as_float(PHOTOGRAPH[:16, :16])
    changed = jax.jit(jax.vmap(op.apply, (None, 0, None)))(image, np.float32(op.magnitudes), KEY)
    assert changed.shape[1:] == image.shape and 0 <= changed.min() <= changed.max() <= 1
    assert np.abs(changed - image).max() > 0.01
    assert jax.eval_shape(op.apply, image[..., :1], 1.0, KEY).shape == (16, 16, 1)
    assert op.name == name and op.description.endswith(".") and Step(op, 0, 1).op == name


def test_an_op_refuses_a_batch():
    with pytest.raises(InputError, match="one H x W x C image"):
        run("blur", np.zeros((2, 8, 8, 3)), 0.1)


def test_randaugment_takes_two_of_its_13_ops():
    recipe = Recipe.named("randaugment")
    assert (recipe.choose, len({step.op for step in recipe.steps})) == (2, 13)


@pytest.mark.parametrize("name", STRENGTHS)
def test_neutral_strength_keeps_the_image_and_full_strength_changes_it(name):
    image, apply = as_float(PHOTOGRAPH), jax.jit(OPS[name].apply)
    neutral, full = (apply(image, float(strength), jax.random.key(0)) for strength in STRENGTHS[name])
    np.testing.assert_allclose(neutral, image, atol=1e-6)
    assert np.abs(full - image).mean() > 2 / 255


@pytest.mark.parametrize("name", STRENGTHS)
@given(magnitude=st.floats(-3, 3), seed=st.integers(0, 1000))
def test_any_magnitude_stays_in_range(name, magnitude, seed):
    image = np.random.default_rng(seed).random((6, 5, 3), np.float32)
    result = np.asarray(jax.jit(OPS[name].apply)(image, magnitude, jax.random.key(seed)))
    assert result.shape == image.shape
    assert result.min() >= 0 and result.max() <= 1 + 1e-6


def test_autocontrast_leaves_a_constant_channel():
    image = as_float(NOISE).at[..., 1].set(0.3)
    result = run("autocontrast", image, 1.0)
    np.testing.assert_array_equal(result[..., 1], image[..., 1])
    assert (result[..., 0].min(), result[..., 0].max()) == pytest.approx((0, 1), abs=1e-6)


def test_brightness_and_contrast_differ_on_a_constant_image():
    image = as_float(np.full((4, 4, 3), 100))
    np.testing.assert_allclose(run("brightness", image, 0.5) * 255, 50, atol=1e-3)
    np.testing.assert_allclose(run("contrast", image, 0.5) * 255, 100, atol=1e-3)


def test_zero_contrast_gives_the_mean():
    np.testing.assert_allclose(run("contrast", as_float([[0, 100], [0, 100]]), 0.0) * 255, 50, atol=1e-3)


@pytest.mark.parametrize("side", [12, 7])
def test_quarter_turn_equals_rot90(side):
    ramp = as_float(np.arange(side * side).reshape(side, side))
    np.testing.assert_allclose(run("rotation", ramp, 90.0), np.rot90(ramp), atol=1e-5)
