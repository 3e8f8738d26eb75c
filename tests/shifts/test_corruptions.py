"""The common corruptions, against imagecorruptions, Pillow and SciPy."""

import io
import warnings

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import load_sample_images

import autoeval
from autoeval import CORRUPTIONS, Recipe
from autoeval.shifts.ops.textures import uniform_noise

KEY = jax.random.key(0)
SEVERITIES = range(1, 6)
DETERMINISTIC = ("defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression")

# Oblong, and no whole number of JPEG's blocks.
CROPS = np.stack(
    [
        each[top:, left:][:150:3, :180:3]
        for each in load_sample_images().images
        for top in (40, 150, 270)
        for left in (0, 150, 300, 450)
    ]
)


def ours(name, images=CROPS, **options):
    return np.float32(
        [autoeval.corrupt(jax.random.key(level), images, name, level, **options) for level in SEVERITIES]
    )


@pytest.fixture(scope="module")
def theirs():
    with warnings.catch_warnings(action="ignore"):
        peer = pytest.importorskip("imagecorruptions")
    assert tuple(peer.get_corruption_names()) == CORRUPTIONS

    def corrupted(name, images=CROPS):
        np.random.seed(0)

        def one(index, level):
            seeded = {"seed": index} if name in ("impulse_noise", "glass_blur") else {}
            return peer.corrupt(images[index], level, name, **seeded)

        with warnings.catch_warnings(action="ignore"):
            return np.float32([[one(index, level) for index in range(len(images))] for level in SEVERITIES])

    return corrupted


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_equals_imagecorruptions_by_pixels(theirs, name):
    """It rounds down, and we round to the nearest level. JPEG's roundings also differ in a few blocks."""
    gaps = np.abs(ours(name) - theirs(name))
    assert gaps.mean(axis=(1, 2, 3, 4)).max() < 1.1
    assert name == "jpeg_compression" or gaps.max() <= 2


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if name not in DETERMINISTIC])
def test_equals_imagecorruptions_by_statistics(theirs, name):
    """Fog and frost vary much from image to image, and our frost is drawn where theirs is photographed."""

    def measures(images):
        changes = images - np.tile(CROPS, (4, 1, 1, 1))
        parts = images, changes, np.diff(images, axis=2), np.diff(images, axis=3)
        return np.array([np.sqrt(np.mean(part**2, axis=(1, 2, 3, 4))) for part in parts])

    images = np.tile(CROPS, (4, 1, 1, 1))
    np.testing.assert_allclose(
        measures(ours(name, images)),
        measures(theirs(name, images)),
        rtol=0.2 if name in ("fog", "frost") else 0.1,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_classifier_is_as_accurate_as_under_imagecorruptions(theirs, digits, lenet, name):
    """The digits are enlarged and corrupted, and then shrunk for the model."""
    large = np.stack(
        [Image.fromarray(each[..., 0]).convert("RGB").resize((48, 48)) for each in digits[0][1000:1400]]
    )
    found, expected = (
        np.mean(
            [
                autoeval.score(np.uint8(images), digits[1][1000:1400], model=lenet).accuracy
                for images in side(name, large)
            ]
        )
        for side in (ours, theirs)
    )
    assert found == pytest.approx(expected, abs=0.04)


def test_small_images_get_the_strengths_of_cifar_10_c():
    small, grey = CROPS[:, :32, :32], np.full((24, 32, 32, 3), 128, np.uint8)
    np.testing.assert_allclose(
        ours("gaussian_noise", grey).std(axis=(1, 2, 3, 4)) / 255, [0.04, 0.06, 0.08, 0.09, 0.1], rtol=0.02
    )
    assert ours("gaussian_noise", grey, strengths="imagenet")[0].std() / 255 == pytest.approx(0.08, rel=0.02)
    for found, quality in zip(ours("jpeg_compression", small), (80, 65, 58, 50, 40), strict=True):
        Image.fromarray(small[3]).save(file := io.BytesIO(), "JPEG", quality=quality)
        assert np.abs(found[3] - Image.open(file)).mean() < 1


def test_the_small_elastic_transform_starts_with_an_affine_map():
    """At severity 1 it is nothing else, so a ramp stays a plane away from the mirrors."""
    y, x = np.indices((32, 32))
    ramp = np.broadcast_to(np.float32(y + x)[..., None] / 62, (24, 32, 32, 3))
    inner = 62 * np.asarray(autoeval.corrupt(KEY, ramp, "elastic_transform", 1))[:, 10:22, 10:22, 0]
    assert np.abs(np.diff(inner, 2, axis=1)).max() < 1e-3
    assert 0.5 < np.abs(inner - (y + x)[10:22, 10:22]).mean() < 2 * 0.08 * 32


@pytest.mark.parametrize("mean", [0.5, 3.9, 4.1, 20])
def test_shot_noise_is_poisson(mean):
    counts = np.rint(
        60
        * np.asarray(autoeval.corrupt(KEY, np.full((24, 50, 60, 3), mean / 60, np.float32), "shot_noise", 1))
    )
    found = np.bincount(counts.astype(int).ravel(), minlength=61).cumsum() / counts.size
    np.testing.assert_allclose(found, stats.poisson.cdf(np.arange(61), mean), atol=0.005)


def test_the_noise_is_uniform_and_unrelated_between_places_keys_and_streams():
    draws = np.stack(
        [uniform_noise(jax.random.key(seed), (50_000,), stream) for seed in (0, 1) for stream in (0, 1)]
    )
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001 and 0 < draws.min() < draws.max() < 1
    correlations = np.corrcoef(np.concatenate([np.roll(draws, lag, axis=1) for lag in (0, 1, 3, 64, 672)]))
    assert np.abs(correlations - np.eye(20)).max() < 0.02


def test_images_get_noise_of_their_own_and_the_severity_may_be_traced():
    images = np.full((2, 8, 8, 1), 0.5, np.float32)
    found = jax.jit(jax.vmap(lambda level: autoeval.corrupt(KEY, images, "gaussian_noise", level)))(
        np.arange(1, 6)
    )
    np.testing.assert_allclose(
        found[2], autoeval.corrupt(KEY, images, "gaussian_noise", severity=3), atol=1e-6
    )
    assert np.all(found[2, 0] != found[2, 1])


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_any_shape_can_be_corrupted(name):
    for shape in ((2, 3, 5, 1), (1, 49, 301, 3)):
        assert (
            jax.eval_shape(
                lambda images: autoeval.corrupt(KEY, images, name, 5), np.zeros(shape, np.uint8)
            ).shape
            == shape
        )


def test_a_set_of_the_recipe_has_one_corruption_at_one_severity():
    recipe = Recipe.named("corruptions")
    assert tuple(step.family for step in recipe.steps) == CORRUPTIONS and recipe.choose == 1
    only = Recipe("contrast", [step for step in recipe.steps if step.family == "contrast"])
    by_severity = ours("contrast", CROPS[:4])
    gaps = np.array(
        [
            np.abs(by_severity - only.apply(key, CROPS[:4])).max(axis=(1, 2, 3, 4))
            for key in jax.random.split(KEY, 40)
        ]
    )
    assert gaps.min(axis=1).max() <= 1 and set(gaps.argmin(axis=1)) == set(range(5))
