from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest

import autoeval
from autoeval import Background, Op, Recipe, Step
from autoeval.data.images import to_float
from autoeval.shifts.sampler import SeedImages, make_sampler

PAPER = Recipe.named("paper")
FILL = Op("fill", lambda image, magnitude, key: image * 0 + magnitude)

# Each photograph is one grey level, so a pixel tells which one was used.
FLAT_PHOTOGRAPHS = [np.full((20, 20, 3), 5 + 3 * index, np.uint8) for index in range(40)]


def sampler(seed_set, recipe, backgrounds=FLAT_PHOTOGRAPHS, seed=0):
    return make_sampler(recipe, SeedImages(*seed_set), backgrounds, seed)


def only_background(**settings):
    return Recipe("background", [], background=Background(**settings))


def test_a_set_depends_on_the_seed_and_its_number_alone(seed_set):
    def draw(number, seed, set_size=20):
        return autoeval.draw_set(*seed_set, number, seed=seed, set_size=set_size, recipe="paper").images

    first = draw(5, 0)
    np.testing.assert_array_equal(draw(5, 0), first)
    np.testing.assert_allclose(draw(5, 0, set_size=33)[:20], first, atol=1e-5)
    assert not np.allclose(draw(6, 0), first)
    assert not np.allclose(draw(5, 1), first)


def test_the_paper_recipe_takes_three_distinct_ops_evenly(seed_set):
    paper = sampler(seed_set, PAPER)
    chosen = [paper.draw(number, 1).ops for number in range(300)]
    assert {len(set(names)) for names in chosen} == {3}
    counts = Counter(name for names in chosen for name in names)
    assert len(counts) == 6 and min(counts.values()) > 120
    assert len(set(chosen)) > 20, "the order varies too"


def test_steps_keep_their_order_and_probability(seed_set):
    steps = [Step("contrast", 0, 1), Step("colour", 0, 1, probability=0.25), Step("brightness", 0, 1)]
    ordered = sampler(seed_set, Recipe("ordered", steps))
    counts = Counter(ordered.draw(number, 1).ops for number in range(400))
    assert set(counts) == {("contrast", "brightness"), ("contrast", "colour", "brightness")}
    assert counts["contrast", "colour", "brightness"] == pytest.approx(100, abs=25)


@pytest.mark.parametrize("spread", [1.0, 0.25])
def test_each_image_draws_a_magnitude_in_the_sets_window(seed_set, spread):
    drawn = sampler(seed_set, Recipe("fill", [Step(FILL, 0.2, 0.6, spread=spread)])).draw(0, 400)
    magnitudes = drawn.images[:, 0, 0, 0]
    assert magnitudes.min() >= 0.2 and magnitudes.max() <= 0.6
    assert np.ptp(magnitudes) == pytest.approx(0.4 * spread, rel=0.05)


def test_a_set_repeats_no_image_until_the_seed_set_is_used_up(seed_set):
    images, labels = seed_set
    unchanged = Recipe("unchanged", [Step("brightness", 1, 1)])
    drawn = autoeval.draw_set(images, np.arange(len(labels)), 3, recipe=unchanged, set_size=len(labels))
    assert sorted(drawn.labels) == list(range(len(labels)))
    np.testing.assert_allclose(drawn.images, images[drawn.labels] / 255, atol=1e-6)


@pytest.mark.parametrize("style", ["paste", "invert"])
def test_background_styles(seed_set, style):
    images, masks = seed_set[0], seed_set[0][..., 0] > 100
    settings = {"recipe": only_background(style=style), "backgrounds": FLAT_PHOTOGRAPHS[:1], "masks": masks}
    drawn = autoeval.draw_set(images, np.arange(len(images)), 0, set_size=30, **settings)
    foreground = images[drawn.labels] if style == "paste" else 250
    expected = np.where(masks[drawn.labels, ..., None], foreground, 5)
    np.testing.assert_allclose(drawn.images * 255, expected, atol=1e-3)


@pytest.mark.parametrize("photographs", [1, 4])
def test_a_set_draws_on_the_asked_number_of_photographs(seed_set, photographs):
    drawn = sampler(seed_set, only_background(photographs=photographs)).draw(0, 200)
    assert len(np.unique(drawn.images[:, 0, 0])) == photographs


def test_crops_cover_the_photograph(seed_set):
    ramp = np.broadcast_to(np.arange(48, dtype=np.uint8)[:, None, None], (48, 48, 3))
    drawn = sampler(seed_set, only_background(), [ramp]).draw(0, 1000)
    assert set(np.rint(drawn.images[:, 0, 0, 0] * 255)) == set(range(48 - 12 + 1))


def test_validation_sets_have_photographs_of_their_own(seed_set):
    plain = sampler(seed_set, only_background())
    used = [plain.draw(number, 1).images[0, 0, 0, 0] for number in range(200)]
    validation = set(used[3::4])
    assert len(validation) > 5
    assert validation.isdisjoint(value for number, value in enumerate(used) if number % 4 != 3)


def test_masks_move_with_the_pixels(seed_set):
    masks = seed_set[0][..., 0] > 100
    recipe = Recipe("moves", [Step("translation", 0.2, 0.3), Step("rotation", 10, 40)])
    drawn = autoeval.draw_set(masks.astype(np.float32), seed_set[1], 0, recipe=recipe, masks=masks)
    np.testing.assert_array_equal(drawn.masks, drawn.images[..., 0] > 0.5)


def test_a_set_with_a_negative_number_is_not_shifted(seed_set):
    images = seed_set[0]
    drawn = sampler((images, np.arange(len(images))), PAPER).draw(-1, 50)
    np.testing.assert_allclose(drawn.images, images[drawn.labels] / 255, atol=1e-6)


def test_photographs_without_masks_keep_their_backgrounds_and_say_so():
    noise = np.random.default_rng(0).integers(256, size=(8, 9, 9, 3), dtype=np.uint8)
    plain = sampler((noise, np.arange(8)), replace(PAPER, steps=[], choose=None))
    drawn = plain.draw(0, 8)
    np.testing.assert_array_equal(drawn.images, to_float(noise[drawn.labels]))
    assert [notice.code for notice in plain.notices] == ["no_masks"]


def test_the_engine_runs_with_64_bit_jax(seed_set):
    expected = sampler(seed_set, PAPER).draw(2, 8)
    with jax.enable_x64():
        drawn = sampler(seed_set, PAPER).draw(2, 8)
    np.testing.assert_allclose(drawn.images, expected.images, atol=1e-4)
