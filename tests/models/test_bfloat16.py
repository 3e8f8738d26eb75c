import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoeval
from autoeval.models.tracing import in_bfloat16
from tests.helpers import PAPERS_METHODS

RNG = np.random.default_rng(0)
IMAGES, WEIGHTS = RNG.random((5, 4, 4, 1), np.float32), RNG.standard_normal((16, 3), np.float32)


def rounded(values):
    return np.asarray(values).astype(jnp.bfloat16).astype(np.float64)


def product(images):
    return images.reshape(len(images), -1) @ WEIGHTS


def convolution(images):
    kernel = WEIGHTS.reshape(4, 4, 1, 3)
    return jax.lax.conv_general_dilated(
        images, kernel, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC")
    )[:, 0, 0]


@pytest.mark.parametrize("model", [product, convolution, jax.jit(product), jax.checkpoint(convolution)])
def test_operands_are_rounded_and_sums_are_not(model):
    found = jax.jit(
        lambda images: in_bfloat16(lambda x: (jax.nn.leaky_relu(model(x), 1), 1.001 * x), images)
    )(IMAGES)
    np.testing.assert_allclose(found[0], rounded(IMAGES.reshape(5, -1)) @ rounded(WEIGHTS), atol=1e-5)
    np.testing.assert_allclose(found[1], 1.001 * IMAGES, rtol=1e-6)
    assert np.abs(found[0] - product(IMAGES)).max() > 1e-3


@pytest.mark.slow
def test_a_fit_in_bfloat16_is_close_and_stays_so_in_its_file(quick_fit, lenet, seed_set, held_out, tmp_path):
    full, half = (quick_fit(lenet, *seed_set, bfloat16=flag, **PAPERS_METHODS) for flag in (False, True))
    np.testing.assert_allclose(half.metaset.accuracy, full.metaset.accuracy, atol=0.03)
    assert 1e-5 < np.abs(half.metaset.columns["mean"] - full.metaset.columns["mean"]).max() < 1e-2
    half.save(tmp_path / "half")
    assert autoeval.load(tmp_path / "half", model=lenet).estimate(held_out[0]) == half.estimate(held_out[0])
