from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from scipy import fft, ndimage

from autoeval import OPS, Recipe, Step
from autoeval.shifts.ops.op import DRAWS, Context, Scene
from autoeval.shifts.sampler import SeedImages, make_sampler

WIDE = Recipe.named("wide")
WIDE_OPS = {name: op for name, op in OPS.items() if op.in_set}
UNSHIFTED = replace(WIDE, steps=[Step("brightness", 1, 1)], choose=None, fewest=None)

RNG = np.random.default_rng(0)
MASK = np.pad(np.ones((8, 10, 1), np.float32), ((5, 3), (6, 8), (0, 0)))
IMAGE = MASK * RNG.uniform(0.3, 1, (16, 24, 3)).astype(np.float32)

# Binarising has no neutral strength, and neighbours are neutral only far outside the image.
NEUTRAL = {name: 0.0 for name in WIDE_OPS if name not in ("binarise", "duotone")} | {"neighbours": 5.0}


def apply(name, magnitudes, scene=None):
    def one(magnitude, scene):
        draws, key = np.linspace(0.55, 0.05, DRAWS, dtype=np.float32), jax.random.key(0)
        photograph = partial(jax.numpy.full, scene.image.shape, 0.5)
        context = Context(*jax.numpy.array([draws, draws]), key, key, photograph, lambda draw: scene)
        return WIDE_OPS[name].in_set(scene, magnitude, context)

    return jax.device_get(
        jax.jit(jax.vmap(one, (0, None)))(np.float32(magnitudes), scene or Scene(IMAGE, MASK))
    )


@pytest.mark.parametrize("step", [step for step in WIDE.steps if step.op in WIDE_OPS], ids=lambda s: s.op)
def test_an_op_is_nothing_at_neutral_strength_and_visible_at_full(step):
    neutral, full = apply(step.op, [NEUTRAL.get(step.op, 0), step.high]).image
    if step.op in NEUTRAL:
        np.testing.assert_allclose(neutral, IMAGE, atol=1e-4)
    assert np.isfinite(full).all() and np.abs(full - IMAGE).max() > 0.05


def test_warps_equal_scipys_and_move_the_mask():
    centre, moved = (np.array(IMAGE.shape) - 1) / 2, apply("scale", [0.5])
    matrix = np.array([2**-0.5, 2**-0.5, 1])
    for found, layers in ((moved.image[0], IMAGE), (moved.mask[0], MASK)):
        offset = (centre - matrix * centre) * [1, 1, 0]
        expected = ndimage.affine_transform(layers, np.diag(matrix), offset, order=1)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_quarter_turn_equals_rot90():
    square = IMAGE[:, 2:18]
    np.testing.assert_allclose(apply("tilt", [90], Scene(square, None)).image[0], np.rot90(square), atol=1e-4)


def test_a_full_crop_leaves_no_margin():
    mask = apply("crop", [1.0]).mask[0, ..., 0]
    assert mask[1:-1, 1:-1].min() > 0.5


@pytest.mark.parametrize("image", [IMAGE, 1 - IMAGE], ids=["light on dark", "dark on light"])
def test_thickness_grows_the_foreground_of_either_polarity(image):
    cross = ndimage.generate_binary_structure(2, 1)[..., None]
    grow = ndimage.grey_dilation if image is IMAGE else ndimage.grey_erosion
    np.testing.assert_allclose(
        apply("thickness", [1], Scene(image, MASK)).image[0], grow(image, footprint=cross), atol=1e-6
    )


def test_blur_and_compression_equal_scipys():
    expected = ndimage.gaussian_filter(IMAGE, (0.04 * 16, 0.04 * 24, 0), mode="constant")
    np.testing.assert_allclose(apply("blur", [0.04]).image[0], expected, atol=2e-3)
    steps = 0.5 * np.ptp(IMAGE) * (0.25 + np.add.outer(np.arange(8), np.arange(8))[..., None] / 4)
    rounded = np.round(fft.dctn(IMAGE[8:, 8:16], axes=(0, 1), norm="ortho") / steps) * steps
    expected = fft.idctn(rounded, axes=(0, 1), norm="ortho")
    np.testing.assert_allclose(apply("compression", [0.5]).image[0, 8:, 8:16], expected, atol=1e-4)


def test_the_companion_training_sets_and_validation_sets_share_no_image(seed_set):
    images, labels = seed_set
    numbered = np.broadcast_to(np.float32(np.arange(500) / 500)[:, None, None, None], images.shape)
    sampler = make_sampler(UNSHIFTED, SeedImages(numbered, labels), None, 0)
    used = [
        np.rint(500 * sampler.draw(number, 200).images[:, 0, 0, 0]).astype(int) for number in range(-1, 39)
    ]
    validation, training = np.unique(used[4::4]), np.unique([u for i, u in enumerate(used) if i % 4 or not i])
    assert sorted([*training, *validation, *sampler.reserved]) == list(range(500))
    assert (len(training), len(validation)) == (150, 100)
    assert np.abs(np.bincount(labels[validation]) - np.bincount(labels) / 5).max() <= 1


def test_sets_are_imbalanced_small_or_mixed_as_often_as_asked(seed_set):
    sampler = make_sampler(
        replace(UNSHIFTED, steps=[Step("invert", 1, 1)], small=0.3), SeedImages(*seed_set), None, 0
    )
    contents, sets = (
        sampler.contents(np.arange(300), 200),
        [sampler.draw(number, 200) for number in range(300)],
    )
    uneven, largest = contents.families["class mix"], np.array([np.bincount(s.labels).max() for s in sets])
    assert (uneven.mean(), contents.small.mean()) == pytest.approx((0.2, 0.3), abs=0.07)
    assert np.median(largest[uneven]) > 50 > largest[~uneven & ~contents.small].max()
    assert all(
        len(np.unique(s.images, axis=0)) < 200 for s, small in zip(sets, contents.small, strict=True) if small
    )
    inverted = np.array([s.images[:, 0, 0, 0].mean() for s in sets])
    assert np.mean(inverted < 1) == pytest.approx(0.2 * 0.7, abs=0.05) and inverted.min() > 0


def test_sets_do_not_depend_on_the_names_of_the_classes(seed_set):
    recipe, (images, labels) = replace(UNSHIFTED, imbalanced=1), seed_set
    first, second = (
        make_sampler(recipe, SeedImages(images, each), None, 0).draw(0, 200) for each in (labels, 9 - labels)
    )
    np.testing.assert_array_equal(first.images, second.images)


@pytest.mark.slow
def test_wide_varies_colour_photographs_without_masks_or_backgrounds():
    photographs = RNG.integers(0, 256, (20, 9, 13, 3), np.uint8)
    sampler = make_sampler(WIDE, SeedImages(photographs, np.arange(20) % 2), None, 0)
    sets = [sampler.draw(number, 4) for number in range(400)]
    assert all(each.masks is None and 0 <= each.images.min() <= each.images.max() <= 1 for each in sets)
    assert {op for each in sets for op in each.ops} == {step.op for step in WIDE.steps}
    assert {len(each.ops) for each in sets} == set(range(1, 9))
