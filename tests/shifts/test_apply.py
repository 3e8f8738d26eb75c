"""`Recipe.apply` in a user's own JAX code."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoeval
from autoeval import Background, InputError, Op, Recipe, Step
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import plan_set
from autoeval.shifts.sampler import SeedImages, make_sampler

KEY = jax.random.key(3)
NOISE = np.random.default_rng(0).integers(256, size=(6, 9, 11, 3), dtype=np.uint8)
RECIPE = Recipe("mine", [Step("rotation", -40, 40), Step("gamma", -1, 1), Step("noise", 0.02, 0.1)], choose=2)
ON_THE_FOREGROUND = Recipe(
    "scene", [Step("crop", 0.5, 1), Step("neighbours", 0.4, 0.6)], background=Background()
)


@pytest.mark.parametrize("plain", [True, False], ids=["digits", "photographs"])
def test_it_draws_what_fit_draws(seed_set, plain):
    images = seed_set[0][:6] if plain else NOISE
    source = make_sampler(ON_THE_FOREGROUND, SeedImages(images, np.zeros(6, int)), None, 0).source
    source = source._replace(key=KEY, order=jnp.arange(6))

    @jax.jit
    def first_set(source):
        return draw_batch(
            ON_THE_FOREGROUND,
            source,
            plan_set(ON_THE_FOREGROUND, source, 0)._replace(offset=0),
            jnp.arange(6),
        )

    assert (source.masks is not None) == plain
    np.testing.assert_allclose(
        ON_THE_FOREGROUND.apply(KEY, images), 255 * first_set(source).images, atol=0.501
    )


def test_it_is_pure_under_jit_and_vmap():
    keys, floats = jax.random.split(KEY, 3), NOISE / np.float32(255)
    alone = np.stack([RECIPE.apply(key, floats) for key in keys])
    assert min(np.abs(alone[0] - other).mean() for other in (floats, alone[1])) > 0.01
    np.testing.assert_allclose(jax.jit(jax.vmap(RECIPE.apply, (0, None)))(keys, floats), alone, atol=1e-5)
    np.testing.assert_array_equal(RECIPE.apply(jax.random.key_data(keys[0]), floats), alone[0])
    by_image = jax.vmap(RECIPE.apply)(keys, floats[:3])
    np.testing.assert_allclose(by_image[0], alone[0, 0], atol=1e-5)


def test_gradients_pass_it_by():
    def loss(weight):
        return weight * RECIPE.apply(KEY, NOISE).mean()

    assert jax.grad(loss)(1.0) == pytest.approx(RECIPE.apply(KEY, NOISE).mean())


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, jnp.bfloat16])
@pytest.mark.parametrize("shape", [(5, 90, 130, 3), (5, 9, 11), (9, 11, 1)])
def test_images_keep_their_shape_type_and_order(dtype, shape):
    """The largest are cut into pieces, of which the last overlaps."""
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    images = pixels if dtype == np.uint8 else jnp.asarray(pixels / 255, dtype)
    inverted = Recipe("negative", [Step("invert", 1, 1)]).apply(KEY, images)
    assert (inverted.shape, inverted.dtype) == (shape, dtype)
    np.testing.assert_allclose(
        np.float32(inverted) * (1 if dtype == np.uint8 else 255),
        255 - pixels,
        atol=1 if dtype == jnp.bfloat16 else 1e-3,
    )


def test_a_batch_has_one_shift_and_each_image_its_own_magnitude():
    fill = Op("fill", lambda image, magnitude, key: image * 0 + magnitude)
    recipe = Recipe(
        "fill", [Step(fill, 0.1, 0.2), Step(fill, 0.8, 0.9)], choose=1, mixed=1, small=1, imbalanced=1
    )
    for key in jax.random.split(KEY, 6):
        levels = np.asarray(recipe.apply(key, np.zeros((300, 3, 3, 1), np.float32)))[:, 0, 0, 0]
        assert np.ptp(levels) < 0.1 and len(set(levels)) > 290


def test_given_masks_and_backgrounds_are_used():
    masks, recipe = NOISE[..., 0] > 128, Recipe("behind", [], background=Background())
    found = jax.jit(lambda *arrays: recipe.apply(KEY, NOISE, masks=arrays[0], backgrounds=arrays[1]))(
        masks, np.full((2, 20, 20, 3), 7, np.uint8)
    )
    np.testing.assert_array_equal(found, np.where(masks[..., None], NOISE, 7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RECIPE.apply(NOISE, KEY), "uint8, or floats"),
        (lambda: RECIPE.apply(0, NOISE), "one JAX random key"),
        (lambda: RECIPE.apply(jax.random.split(KEY, 6), NOISE), "one JAX random key"),
        (lambda: RECIPE.apply(KEY, NOISE.transpose(0, 3, 1, 2)), "channels-first"),
        (lambda: RECIPE.apply(KEY, np.float32(NOISE)), "Divide by 255"),
        (lambda: RECIPE.apply(KEY, jnp.float32(NOISE) - 100), "Normalise inside the model"),
        (lambda: RECIPE.apply(KEY, NOISE[:0]), "no images"),
        (lambda: RECIPE.apply(KEY, NOISE[:, :2]), "at least 3 pixels"),
        (lambda: RECIPE.apply(KEY, list(NOISE)), "JAX or NumPy array"),
        (lambda: ON_THE_FOREGROUND.apply(KEY, NOISE, masks=NOISE[:, :3, :, 0]), "masks must have shape"),
        (lambda: ON_THE_FOREGROUND.apply(KEY, NOISE, backgrounds=NOISE[:, :5]), "at least 9 x 11"),
        (lambda: replace(RECIPE, rules={"mirror": {"b": "d", "d": "b"}}).apply(KEY, NOISE), "maps labels"),
        (lambda: autoeval.corrupt(KEY, NOISE, "rain"), "no corruption 'rain'"),
        (lambda: autoeval.corrupt(KEY, NOISE, "fog", severity=6), "severity must be"),
        (lambda: autoeval.corrupt(KEY, NOISE, "fog", strengths="mnist"), "strengths must be"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


SHARDED = """
import jax, numpy as np, autoeval
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
steps = [autoeval.Step("rotation", -40, 40), autoeval.Step("neighbours", 0.4, 0.6)]
key, images = jax.random.key(0), np.random.default_rng(0).random((8, 9, 9, 3), np.float32)
behind_glass = lambda key, images: autoeval.corrupt(key, images, "glass_blur")
for apply in (autoeval.Recipe("mine", steps).apply, behind_glass):
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2,), ("batch",), (kind,))
        sharded = jax.device_put(images, NamedSharding(mesh, P("batch")))
        np.testing.assert_allclose(apply(key, sharded), apply(key, images), atol=1e-5)
        with jax.set_mesh(mesh):
            found = jax.jit(apply)(key, sharded)
        np.testing.assert_allclose(found, apply(key, images), atol=1e-5)
    assert found.sharding.spec[0] == "batch"
    by_shard = jax.shard_map(apply, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P("batch"))
    local = jax.jit(by_shard)(key, sharded)
    np.testing.assert_allclose(np.asarray(local)[4:], apply(key, images[4:]), atol=1e-5)
"""


def test_it_works_on_shards():
    ran = subprocess.run(
        [sys.executable, "-c", SHARDED],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr


OBLONG, WITH_BACKGROUNDS = np.zeros((2, 6, 8, 3), np.float32), Recipe.named("paper")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WITH_BACKGROUNDS.apply(KEY, OBLONG, backgrounds=np.full((1, 9, 9, 3), 100)), "backgrounds"),
        (lambda: WITH_BACKGROUNDS.apply(KEY, OBLONG, backgrounds=np.full((1, 9, 9, 3), 1e2)), "backgrounds"),
        (lambda: WITH_BACKGROUNDS.apply(KEY, OBLONG, masks=np.ones((2, 8, 6))), "masks must have shape"),
        (lambda: WITH_BACKGROUNDS.apply(KEY, jnp.full(OBLONG.shape, 200, jnp.bfloat16)), "images"),
        (lambda: WITH_BACKGROUNDS.apply(jnp.array(0), OBLONG), "random key"),
        (lambda: jax.jit(partial(autoeval.corrupt, KEY, OBLONG, "fog"))(jnp.ones(2, int)), "one number"),
        (lambda: jax.grad(lambda x: autoeval.corrupt(KEY, x, "contrast").sum())(OBLONG), "No gradient"),
        (lambda: autoeval.OPS["colour"].apply(np.zeros((3, 6, 8), np.float32), 1, KEY), "3 channels"),
        (lambda: autoeval.OPS["colour"].apply(np.zeros((6, 8, 3), int), 1, KEY), "bytes or floats"),
    ],
)
def test_input_that_would_be_misread_is_refused(call, message):
    with pytest.raises(autoeval.InputError, match=message):
        call()


def test_a_loss_that_shifts_its_images_has_a_gradient_in_its_weights():
    def loss(weight):
        return weight * autoeval.corrupt(KEY, OBLONG + 0.5, "contrast").mean()

    assert jax.jit(jax.grad(loss))(1.0) == pytest.approx(0.5)
