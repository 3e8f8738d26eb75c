import jax
import numpy as np
import pytest

from autoeval.shifts.ops.arrays import call_unfused, channel_range, take

RNG = np.random.default_rng(0)
PIXELS, INDEX = RNG.random((4, 30, 3), np.float32), RNG.integers(0, 30, (4, 5, 6), np.int32)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_take_equals_indexing_however_it_is_batched(axes):
    given = [each[0] if axis is None else each for each, axis in zip((PIXELS, INDEX), axes, strict=True)]
    plain = jax.vmap(lambda pixels, index: jax.numpy.asarray(pixels)[index], axes)(*given)
    np.testing.assert_array_equal(jax.jit(jax.vmap(take, axes))(*given), plain)


def test_take_under_two_batch_axes():
    found = jax.vmap(jax.vmap(take))(PIXELS.reshape(2, 2, 30, 3), INDEX.reshape(2, 2, 5, 6))
    np.testing.assert_array_equal(found.reshape(4, 5, 6, 3), PIXELS[np.arange(4)[:, None, None], INDEX])


def test_apart_equals_the_plain_call():
    found = jax.jit(jax.vmap(lambda a, b: call_unfused(jax.numpy.subtract, a, b)))(PIXELS, PIXELS[::-1])
    np.testing.assert_array_equal(found, PIXELS - PIXELS[::-1])


def test_channel_range_equals_the_minimum_and_maximum():
    image = np.maximum(PIXELS - np.float32([0, 0.5, 1]), 0)
    np.testing.assert_array_equal(channel_range(image), [image.min(axis=(0, 1)), image.max(axis=(0, 1))])
