import jax
import numpy as np
from sklearn.decomposition import PCA

from autoeval.opinions.companion import initial_weights, one_channel, run_companion
from autoeval.opinions.views import views_of

RNG = np.random.default_rng(0)
IMAGES = np.float32(
    RNG.random((4, 28, 28, 1)) * [0.7, -0.3, 0.1] + 0.1 * RNG.random((4, 28, 28, 3)) + [0, 0.4, 0]
)


def test_one_channel_is_the_first_principal_component():
    for image, found in zip(IMAGES, np.asarray(jax.jit(one_channel)(IMAGES)), strict=True):
        expected = PCA(1).fit_transform(image.reshape(-1, 3)).reshape(28, 28, 1)
        np.testing.assert_allclose(np.abs(found), np.abs(expected) / expected.std(), atol=1e-2)


def test_polarity_contrast_and_channel_order_do_not_move_the_companion():
    changed = np.concatenate([IMAGES, 1 - IMAGES, 0.4 + 0.3 * IMAGES, IMAGES[..., ::-1], 0 * IMAGES])
    plain, *same, flat = np.split(np.asarray(jax.jit(run_companion)(initial_weights(0, 10), changed)[0]), 5)
    np.testing.assert_allclose(same, [plain] * 3, atol=5e-3)
    assert np.isfinite(flat).all() and np.abs(plain).max() > 0.1


def test_views_move_enlarge_and_stretch():
    up, down, enlarged, stretched = np.asarray(jax.jit(views_of)(IMAGES))
    np.testing.assert_array_equal(up[:, :-2, :-2], IMAGES[:, 2:, 2:])
    np.testing.assert_array_equal(down[:, 2:, 2:], IMAGES[:, :-2, :-2])
    np.testing.assert_allclose(enlarged[:, 0, 0], IMAGES[:, 2, 2], atol=1e-6)
    np.testing.assert_allclose(np.ptp(stretched, axis=(1, 2, 3)), 1, atol=1e-6)
