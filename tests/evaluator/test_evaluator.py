import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoeval
from autoeval import InputError
from autoeval.data.preprocessing import Preprocessing


def codes(estimate):
    return [warning.code for warning in estimate.warnings]


def test_a_clean_target_is_estimated_well_and_without_warnings(evaluator, held_out):
    comparison = autoeval.compare(evaluator, {"clean": held_out})
    result = comparison.estimates["clean"]
    assert result.value == pytest.approx(comparison.truth["clean"], abs=0.04)
    assert result.value == result.accuracy == result.by_method[result.method]
    assert (result.metric, result.images, result.warnings) == ("accuracy", 297, [])
    assert {"threshold_0.7", "threshold_0.8", "threshold_0.9", "linear", "mlp"} <= set(result.by_method)


def test_a_set_from_an_unseen_seed_is_estimated_well(evaluator, held_out):
    sets = [autoeval.draw_set(*held_out, number, seed=9, recipe="paper") for number in range(6)]
    comparison = autoeval.compare(evaluator, {str(i): (s.images, s.labels) for i, s in enumerate(sets)})
    assert comparison.rmse["mlp"] < 0.07 < np.std(list(comparison.truth.values()))


def test_order_duplication_and_colour_channels_do_not_move_the_estimate(evaluator, held_out):
    images, expected = held_out[0], evaluator.estimate(held_out[0]).by_method
    for same in (images[np.argsort(held_out[1])], np.tile(images, (3, 1, 1, 1)), images.repeat(3, axis=-1)):
        assert evaluator.estimate(same).by_method == pytest.approx(expected, abs=0.005)


def test_a_target_of_another_size_is_converted_as_the_seed_set_is(evaluator, held_out):
    large = held_out[0].repeat(5, axis=1).repeat(3, axis=2)
    expected = evaluator.estimate(Preprocessing(12, 12, 1)(large)).by_method
    assert evaluator.estimate(large).by_method == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("count", [1, 50])
def test_a_small_target_is_warned_about(evaluator, held_out, count):
    result = evaluator.estimate(held_out[0][:count])
    assert "small_target" in codes(result) and 0 <= result.value <= 1


def test_a_narrow_recipes_interval_comes_from_shifts_that_it_lacks(evaluator, held_out):
    low, high = evaluator.estimate(np.roll(held_out[0], 2, axis=2)).interval_by_method["mlp"]
    assert high - low > 4 * evaluator.validation_rmse["mlp"]


def test_a_target_beyond_the_metaset_is_warned_about(quick_fit, lenet, seed_set):
    mild = autoeval.Recipe("mild", [autoeval.Step("rotation", -5, 5)])
    fitted = quick_fit(lenet, *seed_set, recipe=mild)
    assert "outside_metaset" in codes(fitted.estimate(255 - seed_set[0]))


def test_a_saved_evaluator_is_whole(default_evaluator, held_out, tmp_path):
    evaluator = default_evaluator
    evaluator.save(tmp_path / "new" / "e.autoeval")
    loaded = autoeval.load(tmp_path / "new" / "e.autoeval")
    jax.clear_caches()  # The fit's programs were compiled with other options, which round differently.
    assert loaded.estimate(held_out[0]) == evaluator.estimate(held_out[0])
    for name in ("settings", "validation_rmse", "warnings", "seed_accuracy"):
        assert getattr(loaded, name) == getattr(evaluator, name)
    np.testing.assert_array_equal(loaded.metaset.columns["fd"], evaluator.metaset.columns["fd"])


def test_own_code_is_passed_again_and_checked(quick_fit, own_model, seed_set, held_out, tmp_path):
    top = autoeval.Representation("top", lambda outputs, state: jnp.median(outputs.logits.max(axis=1)))
    fitted = quick_fit(own_model, *seed_set, representations=[top])
    path = tmp_path / "own.autoeval"
    fitted.save(path)
    loaded = autoeval.load(path, model=lambda x: own_model(x) * 1.0001, representations=[top])
    assert loaded.estimate(held_out[0]).by_method == pytest.approx(
        fitted.estimate(held_out[0]).by_method, 0.01
    )
    for given, message in [
        ({"representations": [top]}, "Name that model again"),
        ({"model": own_model}, "representation 'top'"),
        ({"model": lambda x: own_model(x)[:, ::-1], "representations": [top]}, "another model"),
    ]:
        with pytest.raises(InputError, match=message):
            autoeval.load(path, **given)
