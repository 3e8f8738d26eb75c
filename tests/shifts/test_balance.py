from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoeval
from autoeval.data.sampling import class_by_class
from autoeval.opinions.companion import _RECIPE, companion_recipe
from autoeval.shifts.plan import split_pools

WIDE = autoeval.Recipe.named("wide")


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60))
def test_every_turn_has_each_class_and_every_image_is_used(labels):
    labels = np.array(labels)
    drawn = class_by_class(np.arange(len(labels))[::-1], labels)
    turns = labels[drawn].reshape(-1, len(set(labels)))
    assert (np.sort(turns, axis=1) == np.unique(labels)).all()
    assert set(drawn) == set(range(len(labels)))


def test_a_huge_class_does_not_blow_the_result_up():
    labels = np.concatenate([np.zeros(5000, int), np.arange(1, 1000)])
    assert len(class_by_class(np.arange(len(labels)), labels)) <= 5 * len(labels)


def test_repeated_images_stay_in_their_pool():
    classes = np.repeat([0, 1, 2], [200, 30, 10])
    order, pools, reserved = split_pools(replace(WIDE, balanced=True), np.arange(len(classes)), classes)
    training, validation = (order[start : start + count] for start, count in pools)
    assert sum(len(set(each)) for each in (training, validation, reserved)) == len(classes) == len(set(order))
    assert len(set(np.bincount(classes[training]))) == len(set(np.bincount(classes[validation]))) == 1


@pytest.mark.slow
def test_a_balanced_fit_weighs_the_classes_equally(quick_fit, lenet, seed_set):
    images, labels = seed_set
    kept = (labels == 8) | (np.arange(len(labels)) % 4 == 0)
    images, labels = images[kept], labels[kept]
    evaluator = quick_fit(lenet, images, labels, balanced=True, sets=4)
    hits = np.asarray(lenet(images / np.float32(255))[0]).argmax(axis=1) == labels
    assert abs(evaluator.seed_accuracy - np.mean([hits[labels == k].mean() for k in range(10)])) < 0.01
    assert np.allclose(evaluator._state.record.seed_class_mix, 0.1)
    assert (
        np.bincount(autoeval.draw_set(images, labels, 2, **evaluator.settings).labels).tolist() == [10] * 10
    )


def test_the_companion_loses_the_ops_that_the_recipe_switches_off():
    assert companion_recipe(WIDE) == companion_recipe(autoeval.Recipe.named("paper")) == _RECIPE
    steps = companion_recipe(
        replace(WIDE, steps=[replace(s, probability=s.op != "shear") for s in WIDE.steps])
    ).steps
    assert [step.op for step in steps if not step.probability] == ["shear"]
