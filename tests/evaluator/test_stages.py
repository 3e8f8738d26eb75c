"""The two halves of `fit`, and the keywords that choose its methods and their constants."""

from dataclasses import replace

import numpy as np
import pytest
from flax import nnx

import autoeval
from autoeval import InputError, Recipe
from tests.fixtures.cases import MARGIN, NEARBY, ignoring_polarity
from tests.helpers import BRIEF_TUNING, DIMMING, FEW_OPS

REMIXED = replace(Recipe.named("photo"), steps=FEW_OPS, shifts=24)
# The companion learns for one round, and is kept if it beats guessing.
TUNING = BRIEF_TUNING | {
    "network_steps": 50,
    "trees": 10,
    "companion_sets": 1,
    "smallest_lead": 0,
    "folds": 6,
}
SETTINGS = {"recipe": REMIXED, "sets": 96, "set_size": 48, "encoder": ignoring_polarity, "tuning": TUNING}


@pytest.fixture(scope="module")
def metaset(own_model, seed_set):
    return autoeval.make_metaset(own_model, *seed_set, **SETTINGS, only=["encoder_agreement", "linear"])


@pytest.fixture(scope="module")
def target(held_out):
    return np.roll(held_out[0], 1, axis=2)


def test_the_two_halves_make_a_fit_and_the_second_can_be_repeated(metaset, own_model, seed_set, target):
    chosen = {"estimators": [replace(NEARBY, requires=["fd"])], "method": "nearby"}
    first, plain, again = (autoeval.fit_estimators(metaset, **each) for each in (chosen, {}, chosen))
    whole = autoeval.fit(own_model, *seed_set, **SETTINGS, only=["encoder_agreement", "linear"], **chosen)
    expected = whole.estimate(target)
    assert expected.method == "nearby" and 0 < expected.interval[0] < expected.value
    assert first.estimate(target) == expected
    assert first.validation_rmse == again.validation_rmse == whole.validation_rmse
    assert plain.validation_rmse | {"nearby": whole.validation_rmse["nearby"]} == whole.validation_rmse
    assert plain.method == min(["encoder_agreement", "linear"], key=plain.validation_rmse.get)


def test_only_leaves_out_the_other_methods_work(metaset):
    assert {"signals", "covariance"}.isdisjoint(metaset.table.columns)
    errors = autoeval.fit_estimators(metaset, only=["linear"], intervals=False).validation_rmse
    assert set(errors) == {"linear", "cot", "cott", "encoder_agreement"}


@pytest.mark.optimised
def test_the_sets_are_made_again_for_a_companion_that_was_skipped(metaset):
    assert "companion_agreement" not in metaset.table.columns
    evaluator = autoeval.fit_estimators(metaset, method="companion_agreement", intervals=False)
    assert evaluator.method == "companion_agreement" and "companion_agreement" in evaluator.metaset.columns
    np.testing.assert_array_equal(evaluator.metaset.accuracy, metaset.table.accuracy[4:])


def test_an_evaluator_keeps_its_own_constants(own_model, seed_set, held_out, tmp_path):
    made = autoeval.make_metaset(
        own_model, *seed_set, recipe=DIMMING, sets=4, only=["ensemble"], tuning=TUNING
    )
    usual, tuned = (
        autoeval.fit_estimators(made, intervals=False, tuning=each) for each in (None, {"label_prior": 0.01})
    )
    assert tuned.tuning == usual.tuning | {"label_prior": 0.01} and usual.tuning["trees"] == 10
    tuned.save(tmp_path / "e")
    loaded = autoeval.load(tmp_path / "e", model=own_model)
    expected, found, other = (
        each.estimate(held_out[0], labels=dict(enumerate(held_out[1][:20])))
        for each in (tuned, loaded, usual)
    )
    assert loaded.tuning == tuned.tuning and found.class_mix == expected.class_mix != other.class_mix


def test_few_sets_are_refused_only_for_an_interval(own_model, seed_set, tmp_path):
    settings = SETTINGS | {"sets": 8, "validation_sets": 3, "only": ["linear"], "metaset": tmp_path}
    few = autoeval.make_metaset(own_model, *seed_set, **settings)
    assert few.to_pandas().loc[0:, "validation"].value_counts().to_dict() == {False: 5, True: 3}
    with pytest.raises(InputError, match="too few are left"):
        autoeval.fit_estimators(few)
    assert autoeval.fit_estimators(few, intervals=False).estimate(seed_set[0][:297]).interval is None
    with pytest.raises(InputError, match="give the result of `make_metaset`"):
        autoeval.fit_estimators(autoeval.load_metaset(tmp_path))


def test_constants_that_change_the_rows_are_for_the_first_half(metaset):
    with pytest.raises(InputError, match="rows depend on probe_em_steps, so give that to `make_metaset`"):
        autoeval.fit_estimators(metaset, tuning={"probe_em_steps": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tuning": {"tress": 5}}, "no tuned constant 'tress'. There are: .*trees"),
        ({"tuning": ["trees"]}, "tuning must be a dict"),
        ({"tuning": {"trees": 2.5}}, "trees must be"),
        ({"tuning": {"trees": 0}}, "trees must be"),
        ({"tuning": {"folds": 0}}, "folds must be"),
        ({"tuning": {"mix_error": -1}}, "mix_error must be like its default"),
        ({"tuning": {"mix_error": np.nan}}, "mix_error must be like its default"),
        ({"tuning": {"mlp_weight_decays": 0.3}}, "mlp_weight_decays must be like its default"),
        ({"tuning": {"mlp_weight_decays": []}}, "mlp_weight_decays must be like its default"),
        ({"only": "linear"}, "only must be a list"),
        ({"only": ["lineal"]}, "no estimator 'lineal'. There are: .*linear"),
    ],
)
def test_bad_choices_name_their_cause(metaset, own_model, seed_set, settings, message):
    with pytest.raises(InputError, match=message):
        autoeval.fit(own_model, *seed_set, recipe=DIMMING, sets=4, **settings)
    with pytest.raises(InputError, match=message):
        autoeval.fit_estimators(metaset, **settings)


def test_only_cannot_name_an_estimator_whose_model_is_lacking(quick_fit, own_model, seed_set):
    with pytest.raises(InputError, match="no estimator 'agreement'"):
        quick_fit(own_model, *seed_set, only=["agreement"])


@pytest.mark.slow
def test_all_opinions_serve_together(own_model, lenet, seed_set, target, tmp_path):
    chosen = {
        "second_model": lenet,
        "only": ["ensemble", "companion_agreement", "agreement"],
        "intervals": False,
    }
    evaluator = autoeval.fit(own_model, *seed_set, **SETTINGS, **chosen)
    result = evaluator.estimate(target)
    assert {"companion_agreement", "agreement", "encoder_agreement"} < set(result.by_method)
    assert result.method == "ensemble" and result.representations["signals"].shape[1] == 10 + 9 + 1
    evaluator.save(tmp_path / "e")
    given = {"model": own_model, "second_model": lenet, "encoder": ignoring_polarity}
    assert autoeval.load(tmp_path / "e", **given).estimate(target) == result


def test_a_second_models_classes_are_put_in_the_models_order(quick_fit, lenet, seed_set, target, tmp_path):
    order, permuted = np.roll(np.arange(10), 3), nnx.clone(lenet)
    permuted.classes = tuple(np.array(lenet.classes)[order].tolist())
    permuted.head.kernel[...], permuted.head.bias[...] = lenet.head.kernel[:, order], lenet.head.bias[order]
    evaluator = quick_fit(lenet, *seed_set, second_model=permuted, only=["agreement"], sets=4)
    evaluator.save(tmp_path / "e")
    for each in (evaluator, autoeval.load(tmp_path / "e", second_model=permuted)):
        assert each.estimate(target).by_method["agreement"] == 1


@pytest.mark.slow
def test_a_cache_encodes_each_image_once_and_trains_one_companion(own_model, seed_set):
    encoded, cache = [], {}

    def encoder(images):
        encoded.append(len(images))
        return np.asarray(images).reshape(len(images), -1)

    def work_for(model, labels):
        """Returns how many images were encoded, and how many entries of the cache were written."""
        encoded.clear()
        before, settings = dict(cache), SETTINGS | {"encoder": encoder, "only": ["companion_agreement"]}
        autoeval.make_metaset(model, seed_set[0], labels, cache=cache, **settings)
        return sum(encoded), sum(value is not before.get(key) for key, value in cache.items())

    images, entries = work_for(own_model, seed_set[1])
    assert images > 24 * 48 and entries == 2
    again, entries = work_for(lambda images: 2 * own_model(images), seed_set[1].copy())
    assert again < images / 20 and entries == 0  # A few blank images show what form the encoder takes.
    assert work_for(lambda images: own_model(images)[:, ::-1], 9 - seed_set[1])[1] == 1


def test_the_headline_is_one_that_only_names_and_a_folder_hinders_no_other(own_model, seed_set, tmp_path):
    margin = replace(MARGIN, joins_default=True)
    settings = {"recipe": DIMMING, "sets": 12, "set_size": 48, "intervals": False, "tuning": TUNING}
    metaset = autoeval.make_metaset(own_model, *seed_set, only=["linear"], metaset=tmp_path, **settings)
    assert autoeval.fit_estimators(metaset).method == "linear"
    assert autoeval.fit_estimators(metaset, only=["atc_mc"]).method == "atc_mc"
    joined = autoeval.fit(
        own_model, *seed_set, representations=[margin], only=["ensemble+margin"], **settings
    )
    assert (
        joined.method != "ensemble"
        and "ensemble+margin" in joined.validation_rmse
        and "linear" not in joined.validation_rmse
    )
    for wrong in ({"cluster_share": 3}, {"label_trust": 0}):
        with pytest.raises(InputError, match="cannot be"):
            autoeval.fit_estimators(metaset, tuning=wrong)
