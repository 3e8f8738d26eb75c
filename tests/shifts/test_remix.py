from dataclasses import replace

import numpy as np
import pytest

from autoeval import InputError, Recipe, Step
from autoeval.shifts.sampler import SeedImages, make_sampler

STEPS = [Step("brightness", 0.2, 1, spread=0.1)]
PLAIN = Recipe("plain", STEPS, validation_images=0.4)
REMIXED = replace(PLAIN, shifts=12, mixed=0.4, imbalanced=0.4, small=0.2)
SIZE = 40


@pytest.fixture(scope="module")
def sets(seed_set):
    sampler = make_sampler(REMIXED, SeedImages(*seed_set), None, 0)
    return sampler, [sampler.draw(number, SIZE) for number in range(120)]


def examples(drawn):
    return [(image.tobytes(), label) for image, label in zip(drawn.images, drawn.labels, strict=True)]


def test_the_first_sets_are_those_of_the_recipe_without_remixes(sets, seed_set):
    plain = make_sampler(PLAIN, SeedImages(*seed_set), None, 0)
    for number in (0, 7, 11):
        assert examples(sets[1][number]) == examples(plain.draw(number, SIZE))


def test_a_remix_has_images_and_labels_of_one_or_two_sets_of_its_own_role(sets):
    parent_of = {each: number for number in range(12) for each in examples(sets[1][number])}
    parents = {number: {parent_of[each] for each in examples(sets[1][number])} for number in range(12, 120)}
    assert all(each % 4 == number % 4 for number in parents for each in parents[number])
    assert {len(each) for each in parents.values()} == {1, 2}


def test_remixes_vary_in_class_mix_and_in_their_distinct_images(sets):
    sampler, drawn = sets
    largest_class = np.array([np.bincount(each.labels).max() / SIZE for each in drawn])
    assert largest_class[:12].max() < 0.3 and largest_class[12:].max() > 0.6
    distinct = np.array([len(set(examples(each))) for each in drawn])
    small = sampler.contents(np.arange(120), SIZE).small
    assert (
        not small[:12].any() and small.sum() > 10 and distinct[small].mean() < 0.7 * distinct[~small].mean()
    )


def test_a_remix_has_the_families_of_both_its_parents(seed_set):
    steps = [Step("brightness", 0.2, 0.5, family="light"), Step("rotation", 20, 40, family="slant")]
    sampler = make_sampler(replace(REMIXED, steps=steps, choose=1), SeedImages(*seed_set), None, 0)
    families, ops = sampler.contents(np.arange(60), 8).families, [sampler.draw(n, 8).ops for n in range(60)]
    assert families["light"].tolist() == ["brightness" in each for each in ops]
    assert (families["light"] & families["slant"]).any()


def test_shifts_are_stored_with_the_recipe_and_checked():
    assert Recipe.from_dict(REMIXED.to_dict()) == REMIXED and "shifts" not in PLAIN.to_dict()
    with pytest.raises(InputError, match="multiple of 4"):
        replace(PLAIN, shifts=6)
