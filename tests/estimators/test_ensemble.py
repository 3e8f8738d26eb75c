import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import ExtraTreesRegressor

from autoeval import Estimator
from autoeval.estimators.builtin import DEFAULT
from autoeval.estimators.correctness import chances_of_being_right, fit_correctness
from autoeval.estimators.ensemble import _SET_COLUMNS
from autoeval.estimators.intervals import Trials, calibrate, hold_out_families, interval
from autoeval.estimators.novelty import fit_novelty, novelty
from autoeval.estimators.trees import fit_trees, predict_trees
from autoeval.metaset.table import Table
from autoeval.shifts.sampler import SetContents


def test_stored_trees_predict_as_scikit_learns():
    inputs, unseen = np.random.default_rng(0).random((2, 200, 5), np.float32)
    accuracy = inputs[:, 0] * inputs[:, 1]
    forest = ExtraTreesRegressor(
        100, min_samples_leaf=2, max_features=0.5, max_leaf_nodes=400, random_state=3
    )
    expected = forest.fit(inputs, accuracy).predict(unseen)
    np.testing.assert_allclose(predict_trees(fit_trees(inputs, accuracy, 3), unseen), expected, atol=1e-5)


def test_the_correctness_model_uses_the_image_and_its_set():
    rng = np.random.default_rng(0)
    signals = np.float32(rng.normal(size=(400, 1, 2)) + rng.normal(size=(400, 200, 2)))
    chances = expit(np.abs(2 * signals[..., 0]) - 2 + signals[..., 1].mean(axis=1, keepdims=True))
    state = fit_correctness(signals[:300], rng.random((300, 200)) < chances[:300], 0)
    assert (
        np.std(chances_of_being_right(state, signals[300:]).mean(axis=1) - chances[300:].mean(axis=1)) < 0.02
    )


def test_a_target_that_is_easier_than_every_set_is_estimated_above_them():
    rng = np.random.default_rng(0)
    chances = rng.beta(*(rng.uniform([[0.2], [0.6]], [[1], [1.5]], (2, 100))[..., None]), (100, 200))
    hits, scores = rng.random(chances.shape) < chances, dict.fromkeys(_SET_COLUMNS, np.zeros((100, 1)))
    table = Table(
        np.arange(100), hits.mean(axis=1), {"signals": np.float32(chances[..., None]), **scores}, hits
    )
    state = DEFAULT.fit(table, table, jax.random.key(0))
    easy = {
        "signals": np.float32(rng.beta(3, 0.4, (1, 500, 1))),
        **{name: np.zeros((1, 1)) for name in _SET_COLUMNS},
    }
    assert table.accuracy.max() < 0.7
    assert DEFAULT.predict(easy, state).item() == pytest.approx(easy["signals"].mean(), abs=0.05)


def test_calibrated_intervals_cover_nine_in_ten():
    rng = np.random.default_rng(0)
    estimates = rng.uniform(0.2, 0.8, (2, 3000))
    accuracy = estimates + rng.laplace(0, 0.02, estimates.shape)
    error_quantile = calibrate(Trials(estimates[0], accuracy[0]))
    low, high = np.transpose([interval(each, error_quantile, 10**9) for each in estimates[1]])
    assert np.mean((low <= accuracy[1]) & (accuracy[1] <= high)) == pytest.approx(0.9, abs=0.02)


def test_without_error_from_the_shift_the_interval_is_the_binomial_one():
    assert interval(0.5, 0, 100) == pytest.approx((0.5 - 1.645 * 0.05, 0.5 + 1.645 * 0.05))


def test_too_few_trials_give_the_whole_range():
    assert interval(0.99, calibrate(Trials(np.full(8, 0.5), np.full(8, 0.5))), 1000) == (0, 1)


def test_a_held_out_family_never_reaches_the_fit_that_estimates_it():
    has = np.random.default_rng(0).random((12, 200)) < 0.2

    def seen(training, validation, key):
        return {"seen": np.concatenate([training.columns["has"], validation.columns["has"]]).any(axis=0)}

    novel = Estimator("novel", lambda columns, state: (columns["has"] & ~state["seen"]).any(axis=1), fit=seen)
    table = Table(np.arange(200), np.arange(200) / 200, {"has": has.T})
    contents = SetContents(dict(zip("abcdefghijkl", has, strict=True)), np.arange(200) < 40)
    trials = hold_out_families(novel, table, contents, jax.random.key(0))
    assert trials.estimates.all()
    assert set(np.rint(trials.accuracy * 200)) == {n for n in range(43, 200, 4) if has[:, n].any()}
    few = SetContents(contents.families, np.arange(200) >= 32)
    assert not len(hold_out_families(novel, table, few, jax.random.key(0)).estimates)


def test_a_target_between_two_clusters_is_remote_although_within_every_range():
    points = np.random.default_rng(0).normal(0, 0.01, (100, 9)) + np.arange(100)[:, None] % 2
    state = fit_novelty(points)
    assert novelty(state, np.full(9, 0.5)) > 1 > novelty(state, np.ones(9))
