import re
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.preprocessing import normalize

import autoeval
from autoeval import InputError
from autoeval.metrics.metric import Metric, accuracy
from autoeval.tasks.classification import CLASSIFICATION
from tests.helpers import BRIEF_TUNING, LIGHT_WIDE, PAPERS_METHODS

PAPER_1 = autoeval.Recipe.named("paper", version=1)


def test_the_metaset_is_varied_and_the_network_learns_it(evaluator):
    accuracy = evaluator.metaset.accuracy
    assert evaluator.metaset.numbers.tolist() == list(range(200))
    assert np.ptp(accuracy) > 0.5
    assert evaluator.validation_rmse["mlp"] < accuracy.std() / 3


@pytest.mark.slow
def test_the_same_seed_gives_the_same_evaluator_from_floats_or_bytes(
    quick_fit, own_model, seed_set, held_out
):
    images, labels = seed_set
    first, again, other = (
        quick_fit(own_model, given, labels, seed=seed, recipe=PAPER_1, **PAPERS_METHODS)
        .estimate(held_out[0])
        .by_method
        for given, seed in [(images, 1), (images[..., 0] * np.float32(1 / 255), 1), (images, 2)]
    )
    assert again == pytest.approx(first, abs=1e-3)
    assert other["linear"] != pytest.approx(first["linear"], abs=1e-4)


@pytest.mark.slow
def test_distances_are_measured_to_the_training_set_if_given(quick_fit, lenet, digits, seed_set, held_out):
    fitted = quick_fit(lenet, *seed_set, train=digits[0][:300])
    features = (normalize(lenet(each / np.float32(255))[1]) for each in (digits[0][:300], held_out[0]))
    expected = autoeval.frechet_distance(*features)
    assert fitted.estimate(held_out[0]).representations["fd"][0] == pytest.approx(expected, abs=1e-4)


def test_bundled_backgrounds_are_announced(evaluator):
    assert [notice.code for notice in evaluator.warnings] == ["bundled_backgrounds"]


def test_labels_in_the_wrong_order_are_warned_about(quick_fit, own_model, seed_set, caplog):
    fitted = quick_fit(own_model, seed_set[0], (seed_set[1] + 1) % 10)
    assert "low_seed_accuracy" in [notice.code for notice in fitted.warnings]
    assert "order of the classes" in caplog.text


@pytest.mark.slow
def test_a_constant_model_gives_finite_estimates(seed_set):
    settings = {"sets": 4, "set_size": 200, "recipe": "paper", "tuning": BRIEF_TUNING}
    settings["task"] = replace(CLASSIFICATION, recipe=LIGHT_WIDE)  # It calibrates a narrow recipe's interval.
    fitted = autoeval.fit(lambda x: jnp.zeros((len(x), 10)), *seed_set, **settings)
    assert fitted.estimate(seed_set[0][:200]).value == pytest.approx(np.mean(seed_set[1] == 0), abs=0.02)


def test_nan_logits_on_shifted_images_name_the_set(quick_fit, own_model, seed_set):
    def fragile(images):
        return jnp.where(images[:, :1, 0, 0] > 0.6, jnp.nan, own_model(images))

    with pytest.raises(InputError, match=r"NaN .* sample set \d"):
        quick_fit(fragile, *seed_set, recipe=PAPER_1)


IMAGES, LABELS = np.zeros((6, 12, 12, 1), np.float32), np.arange(6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": IMAGES[:0], "labels": []}, "no images"),
        ({"images": IMAGES + np.nan}, "NaN or infinite pixels"),
        ({"images": IMAGES + 255}, "Divide by 255"),
        ({"images": IMAGES - 1}, "Normalise inside the model"),
        ({"images": IMAGES.reshape(6, 144)}, "must have shape"),
        ({"images": IMAGES.repeat(2, axis=3)}, "1 or 3 channels"),
        ({"images": [IMAGES[0], IMAGES[0, :5]]}, "2 images but 6 labels"),
        ({"labels": LABELS[:5]}, "6 images but 5 labels"),
        ({"labels": LABELS + 5}, "run from 5 to 10"),
        ({"labels": None}, "no labels"),
        ({"masks": np.ones((6, 5, 5))}, "masks must have shape"),
        ({"masks": IMAGES}, "masks are empty"),
        ({"backgrounds": []}, "no images among the backgrounds"),
        ({"backgrounds": "no such folder"}, "no folder at"),
        ({"train": IMAGES[:0]}, "training images"),
        ({"sets": 3}, "sets must be"),
        ({"sets": 10**9}, "sets must be"),
        ({"set_size": 2.5}, "set_size must be"),
        ({"recipe": "papr"}, "no recipe"),
        ({"extra_scores": "invariance"}, "extra_scores must be a list"),
        ({"second_model": lambda images: images[:, 0, :3, 0]}, "the same classes"),
        ({"aspect": "fit"}, "stretch, crop or pad"),
        ({"representations": [len]}, "list of autoeval.Representation"),
        ({"representations": [autoeval.Representation("fd", len)]}, "'fd' is already taken"),
    ],
)
def test_bad_input_names_the_cause(own_model, changes, message):
    with pytest.raises(InputError, match=message):
        autoeval.fit(own_model, **{"images": IMAGES, "labels": LABELS, **changes})


def test_an_empty_background_folder_is_refused(own_model, seed_set, tmp_path):
    with pytest.raises(InputError, match="no images in the folder"):
        autoeval.fit(own_model, *seed_set, backgrounds=tmp_path)


def test_too_few_sets_for_an_interval_are_refused_before_the_work(quick_fit, own_model, seed_set, tmp_path):
    fit = partial(quick_fit, own_model, *seed_set, recipe=LIGHT_WIDE, set_size=50, intervals=None)
    with pytest.raises(autoeval.InputError, match="0 to 100%") as refusal:
        fit(sets=24, metaset=tmp_path)
    assert not list(tmp_path.iterdir())
    least = int(re.search(r"--sets (\d+) or more", str(refusal.value))[1])
    with pytest.raises(autoeval.InputError, match=f"--sets {least} or more"):
        fit(sets=least - 1)
    assert fit(sets=least)._state.learned[None].error_quantiles["linear"] < 10


def test_an_op_that_swaps_the_classes_is_left_out_unless_a_rule_names_it(quick_fit):
    is_light = np.arange(200) % 2
    images = 0.1 + 0.7 * is_light[:, None, None] + 0.1 * np.random.default_rng(0).random((200, 12, 12))
    steps = [autoeval.Step("noise", 0.01, 0.02), autoeval.Step("invert", 1, 1, probability=0.5)]
    given = {"recipe": autoeval.Recipe("mine", steps), "sets": 12, "set_size": 50, "tuning": None}

    def model(batch):
        return (batch.mean(axis=(1, 2)) - 0.5) * np.float32([-20, 20])

    safe, ruled = (
        quick_fit(model, images, is_light, **given, rules=each) for each in (None, {"invert": "keep"})
    )
    assert safe.metaset.accuracy.min() == 1 and "left out" in safe.warnings[-1].message
    assert ruled.metaset.accuracy.min() == 0 and "against the rules" in ruled.warnings[-1].message
    assert "invert" not in {
        op for n in range(12) for op in autoeval.draw_set(images, is_light, n, **safe.settings).ops
    }


@pytest.mark.slow
def test_a_task_with_another_metric_estimates_that_one(own_model, seed_set, held_out):
    """Every estimate of accuracy would be far from the error rate."""
    task = replace(CLASSIFICATION, metric=Metric("error", "error rate", lambda counts: 1 - accuracy(counts)))
    evaluator = autoeval.fit(
        own_model, *seed_set, sets=60, set_size=50, task=task, recipe=LIGHT_WIDE, tuning=BRIEF_TUNING
    )
    result = evaluator.estimate(held_out[0])
    truth = 1 - autoeval.score(*held_out, model=own_model).accuracy
    assert result.value == pytest.approx(truth, abs=0.1) and "cot" not in result.by_method
