"""The `wide` recipe, the companion and the ensemble, through the public interface."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import autoeval
from autoeval import InputError, Recipe, Step
from tests.helpers import BRIEF_TUNING

LIGHT = Recipe("light", [Step("rotation", -60, 60, spread=0.1)], companion_images=0.5)


def codes(result):
    return [warning.code for warning in result.warnings]


def test_the_default_metaset_runs_from_chance_to_the_clean_accuracy(default_evaluator):
    accuracy = default_evaluator.metaset.accuracy
    assert default_evaluator.settings["recipe"] == Recipe.named("wide").to_dict()
    assert accuracy.min() < 0.1 and np.histogram(accuracy, 5, (0, 1))[0].min() >= 5
    assert default_evaluator.method == "ensemble"


def test_shifts_that_no_recipe_has_are_estimated_and_covered(default_evaluator, held_out):
    images, labels = held_out[0][:200], held_out[1][:200]
    shifted = {
        "clean": images,
        "stripes": np.where(np.arange(12)[:, None, None] % 4 == 2, 255 - images, images),
        "echo": np.maximum(images, np.roll(images, 3, axis=2) // 2),
        "mirrored negative": 255 - images[:, :, ::-1],
        "wrapped": np.roll(images, 2, axis=2),
    }
    comparison = autoeval.compare(default_evaluator, {name: (each, labels) for name, each in shifted.items()})
    assert comparison.rmse["ensemble"] < comparison.rmse["atc_mc"] / 2
    assert comparison.estimates["clean"].value == pytest.approx(comparison.truth["clean"], abs=0.05)
    intervals = {name: each.interval for name, each in comparison.estimates.items()}
    assert sum(low <= comparison.truth[name] <= high for name, (low, high) in intervals.items()) >= 4
    # Where every prediction may be right for all that the images show, the interval spans that reading too.
    assert np.median([high - low for low, high in intervals.values()]) < 0.3


def test_the_interval_covers_small_targets(default_evaluator, lenet, held_out):
    images, labels = np.roll(held_out[0], 1, axis=2), held_out[1]
    truth = np.mean(lenet(images / np.float32(255))[0].argmax(axis=1) == labels)
    rng = np.random.default_rng(0)
    low, high = np.transpose(
        [default_evaluator.estimate(rng.choice(images, 20, replace=False)).interval for _ in range(100)]
    )
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85
    assert np.mean(high - low) > 1.2 * np.ptp(default_evaluator.estimate(images[:200]).interval)


def test_copies_of_a_few_images_count_as_those_few(default_evaluator, held_out):
    images = np.roll(held_out[0], 1, axis=2)
    few, copied, many = (
        default_evaluator.estimate(each) for each in (images[:20], images[:20].repeat(10, 0), images[:200])
    )
    assert copied.margins["sampling"] == pytest.approx(few.margins["sampling"], rel=0.2)
    assert copied.margins["sampling"][0] > 2 * many.margins["sampling"][0]


def test_no_figure_contradicts_a_given_mix(default_evaluator, held_out):
    """The target has no zeros at all, but the user says that it is nearly all zeros."""
    prior = np.array([91] + [1] * 9) / 100
    result = default_evaluator.estimate(held_out[0][held_out[1] > 0][:200], class_prior=prior)
    assert result.confusion.sum(axis=1) / 200 == pytest.approx(prior, abs=0.01)
    assert result.value < 0.11 and result.to_pandas().chance.mean() == pytest.approx(result.value)


def with_class_mix(evaluator, digits, weights):
    """The truth, and the estimates without and with the prior. The size, 200, is compiled already."""
    images, labels = digits[0][1000:], digits[1][1000:]
    chosen = np.random.default_rng(0).choice(len(labels), 200, p=weights[labels] / weights[labels].sum())
    comparison = autoeval.compare(evaluator, {"uneven": (images[chosen], labels[chosen])})
    told = evaluator.estimate(images[chosen], class_prior=weights)
    return comparison.truth["uneven"], comparison.estimates["uneven"], told


def test_a_clean_target_with_an_uneven_class_mix_is_estimated_well(default_evaluator, digits):
    truth, result, told = with_class_mix(default_evaluator, digits, np.geomspace(10, 1, 10))
    assert result.value == pytest.approx(truth, abs=0.1)
    assert told.value == pytest.approx(truth, abs=0.05)
    assert told.by_method["cot"] > result.by_method["cot"] + 0.1


def test_a_clean_target_with_two_classes_is_estimated_without_its_prior_and_is_no_drop(
    default_evaluator, digits
):
    truth, result, told = with_class_mix(default_evaluator, digits, np.float64(np.arange(10) < 2))
    assert (result.mix_source, told.mix_source) == ("estimated", "given")
    assert "class_mix" in codes(result) and "class_mix" not in codes(told)
    assert not {"class_collapse", "outside_metaset"} & set(codes(result)) and not result.by_mix
    assert (result.value, told.value) == pytest.approx((truth, truth), abs=0.03)
    assert result.by_method["cot"] < 0.3 and default_evaluator.alerts([result]) == [False]


def test_the_class_mix_can_be_estimated_and_passed_on(default_evaluator, digits):
    images = digits[0][1000:][digits[1][1000:] < 3][:200]
    assumed, found = (default_evaluator.estimate(images, class_prior=each) for each in (None, "estimate"))
    true_mix = np.bincount(digits[1][1000:][digits[1][1000:] < 3][:200], minlength=10) / 200
    assert found.class_mix == pytest.approx(dict(zip("0123456789", true_mix, strict=True)), abs=0.05)
    assert found.by_method["cot"] > 0.8 > 0.4 > assumed.by_method["cot"]
    assert assumed.class_mix == pytest.approx(found.class_mix, abs=0.02) and found.mix_source == "estimated"
    told = default_evaluator.estimate(images, class_prior=found.class_mix)
    assert told.value == pytest.approx(found.value, abs=0.005) and found.unknown_share is None


def test_images_without_any_digit_are_estimated_near_chance(default_evaluator):
    noise = np.random.default_rng(0).integers(256, size=(200, 12, 12, 1), dtype=np.uint8)
    assert default_evaluator.estimate(noise).value < 0.25
    blank = default_evaluator.estimate(0 * noise)
    assert blank.value < 0.25 and "class_mix" in codes(blank)


@pytest.mark.parametrize("prior", [[1] * 9, [0] * 10, [-1] + [1] * 9, [np.nan] * 10, "even", {11: 1}])
def test_a_bad_class_prior_is_refused(default_evaluator, held_out, prior):
    with pytest.raises(InputError, match=r"class prior|not trained on"):
        default_evaluator.estimate(held_out[0], class_prior=prior)


@pytest.mark.slow
def test_a_perfect_model_with_every_optional_score_under_64_bit_jax(lenet, own_model, seed_set, tmp_path):
    images, path = seed_set[0], tmp_path / "optional.autoeval"
    labels = np.asarray(lenet(images / np.float32(255))[0].argmax(axis=1))
    optional = {"second_model": own_model, "extra_scores": ["invariance", "semi_structured"]}
    broad = Recipe(
        "broad",
        [Step("rotation", -60, 60, probability=0.1, spread=0.1, family=str(index)) for index in range(2)]
        + [Step("brightness", 0, 1, probability=0.1, family=str(index)) for index in range(2, 12)],
        validation_images=0.4,
    )
    jax.config.update("jax_enable_x64", True)
    try:
        fitted = autoeval.fit(
            lenet, images, labels, recipe=broad, sets=60, set_size=100, tuning=BRIEF_TUNING, **optional
        )
        result = fitted.estimate(images)
    finally:
        jax.config.update("jax_enable_x64", False)
    assert result.value > 0.98 and result.interval[1] == 1
    assert result.by_method["agreement"] == pytest.approx(
        np.mean(own_model(images / 255).argmax(1) == labels)
    )
    assert {"linear_invariance", "linear_semi_structured"} < set(result.by_method)

    fitted.save(path)
    loaded = autoeval.load(path, second_model=own_model)
    assert loaded.estimate(images).by_method == pytest.approx(result.by_method, abs=0.01)
    for second_model, message in [(None, "Pass it again"), (lenet, "another model")]:
        with pytest.raises(InputError, match=message):
            autoeval.load(path, second_model=second_model)


@pytest.mark.parametrize(
    ("count", "cause"),
    [(100, "too few labelled images"), pytest.param(500, "reached only", marks=pytest.mark.slow)],
)
def test_a_useless_companion_gives_its_images_back(quick_fit, own_model, seed_set, count, cause):
    untrained = BRIEF_TUNING | {"companion_sets": 1, "companion_learning_rate": 0}
    fitted = quick_fit(own_model, seed_set[0][:count], seed_set[1][:count], recipe=LIGHT, tuning=untrained)
    assert fitted.settings["recipe"] == replace(LIGHT, companion_images=0).to_dict()
    assert cause in fitted.warnings[-1].message and fitted.warnings[-1].code == "no_companion"


def test_alerts_copies_and_errors_on_unseen_shifts(default_evaluator, seed_set, held_out):
    clean = held_out[0]
    days = [default_evaluator.estimate(images) for images in (clean, np.roll(clean, 2, axis=2), clean)]
    assert default_evaluator.alerts(iter(days)) == [False, True, False]
    mixed = np.concatenate([clean[:30], seed_set[0][:10]])
    assert default_evaluator.duplicates(mixed).tolist() == [False] * 30 + [True] * 10
    unseen = default_evaluator.held_out_rmse
    assert unseen.keys() == default_evaluator.validation_rmse.keys()
    assert 0 < unseen["ensemble"] < unseen["average_confidence"]
