import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import ExtraTreesRegressor

from autoeval import Estimator, InputError
from autoeval.metaset.table import Table
from autoeval.methods.ensemble import (
    JOINT,
    ensemble,
    fit_correctness,
    fit_trees,
    p_correct_of,
    predict_trees,
)
from autoeval.methods.estimator import fit_state, predict
from autoeval.methods.intervals import (
    Trials,
    calibrate,
    fit_novelty,
    hold_out_families,
    interval,
    novelty,
    trials_on,
)
from autoeval.methods.signals import SIGNALS
from autoeval.methods.tuning import Tuning
from autoeval.shifts.sampler import SetContents

TUNING = Tuning()


def test_stored_trees_predict_as_scikit_learns():
    inputs, unseen = np.random.default_rng(0).random((2, 200, 5), np.float32)
    accuracy = inputs[:, 0] * inputs[:, 1]
    forest = ExtraTreesRegressor(
        100, min_samples_leaf=2, max_features=0.5, max_leaf_nodes=400, random_state=3
    )
    expected = forest.fit(inputs, accuracy).predict(unseen)
    np.testing.assert_allclose(
        predict_trees(fit_trees(inputs, accuracy, 3, 100), unseen), expected, atol=1e-5
    )


def test_the_correctness_model_uses_the_image_and_its_set():
    rng = np.random.default_rng(0)
    signals = np.float32(rng.normal(size=(400, 1, 2)) + rng.normal(size=(400, 200, 2)))
    chances = expit(np.abs(2 * signals[..., 0]) - 2 + signals[..., 1].mean(axis=1, keepdims=True))
    state = fit_correctness(signals[:300], rng.random((300, 200)) < chances[:300], 0, TUNING)
    assert np.std(p_correct_of(state, signals[300:]).mean(axis=1) - chances[300:].mean(axis=1)) < 0.02


@pytest.mark.parametrize("wrong_verdicts", [0.03, 0.2])
def test_small_sets_calibrate_the_interval_of_a_large_target(wrong_verdicts):
    """The estimator judges each image, and a shift makes it lean one way by 3 points times the scale."""
    rng = np.random.default_rng(0)
    scales, hits = rng.choice([0.5, 1.5], 100_000), rng.random((100_000, 96)) < 0.5
    lean = 0.03 * scales * rng.normal(size=len(scales))
    columns = {
        "scale": scales,
        "verdicts": (hits ^ (rng.random(hits.shape) < wrong_verdicts)) + lean[:, None],
    }
    judge = Estimator(
        "judge",
        lambda columns, state: columns["verdicts"].mean(axis=1),
        by_image=lambda columns, state: columns["verdicts"],
        error_scale=lambda columns, state: columns["scale"],
    )
    table = Table(np.arange(len(hits)), hits.mean(axis=1), columns, hits)
    error_quantile = calibrate(trials_on(judge, table, {}, np.full(len(hits), 96)))
    for scale in (0.5, 1.5):
        low, high = interval(0.5, error_quantile * scale, 10**9)
        assert np.mean(np.abs(lean[scales == scale]) <= (high - low) / 2) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("scales", [[1, 0], [1, np.nan], [1]])
def test_an_error_scale_must_be_positive_for_each_set(scales):
    estimator = Estimator("mine", lambda *_: np.zeros(2), error_scale=lambda *_: scales)
    with pytest.raises(InputError, match="mine must give one positive error scale"):
        trials_on(estimator, Table(np.arange(2), np.zeros(2), {}), {})


def test_without_error_from_the_shift_the_interval_is_the_binomial_one():
    assert interval(0.5, 0, 100) == pytest.approx((0.5 - 1.645 * 0.05, 0.5 + 1.645 * 0.05))


def test_too_few_trials_give_the_whole_range():
    assert interval(0.99, calibrate(Trials(*np.full((4, 8), 0.5))) * 0.01, 1000) == (0, 1)


def test_a_held_out_family_never_reaches_the_fit_that_estimates_it():
    has = np.random.default_rng(0).random((12, 200)) < 0.2

    def seen(training, validation, key):
        return {"seen": np.concatenate([training.columns["has"], validation.columns["has"]]).any(axis=0)}

    novel = Estimator("novel", lambda columns, state: (columns["has"] & ~state["seen"]).any(axis=1), fit=seen)
    table = Table(np.arange(200), np.arange(200) / 200, {"has": has.T})
    contents = SetContents(dict(zip("abcdefghijkl", has, strict=True)), np.arange(200) < 40)
    trials = hold_out_families([novel], table, contents, jax.random.key(0), TUNING.folds)["novel"]
    assert trials.estimates.all()
    assert set(np.rint(trials.accuracy * 200)) == {n for n in range(43, 200, 4) if has[:, n].any()}
    few = SetContents(contents.families, np.arange(200) >= 32)
    assert not len(hold_out_families([novel], table, few, jax.random.key(0), TUNING.folds)["novel"].estimates)


def test_a_target_between_two_clusters_is_remote_although_within_every_range():
    points = np.random.default_rng(0).normal(0, 0.01, (100, 9)) + np.arange(100)[:, None] % 2
    state = fit_novelty(points)
    assert novelty(state, np.full(9, 0.5)) > 1 > novelty(state, np.ones(9))


def test_the_network_corrects_the_joint_table_as_far_as_it_is_trusted():
    rng = np.random.default_rng(0)
    chances = rng.beta(*rng.uniform(0.3, 2, (2, 100, 1)), (100, 200))
    hits = rng.random(chances.shape) < chances

    def sets(learned_share):
        """The table is far too sure, and the signal is exact."""
        joint = np.stack([np.sqrt(chances), np.full(hits.shape, learned_share)], axis=2)
        columns = {SIGNALS: np.float32(chances[..., None]), JOINT: np.float32(joint)}
        return Table(np.arange(100), hits.mean(axis=1), columns, hits)

    default = ensemble([SIGNALS], TUNING, learns=True)
    state = fit_state(default, sets(1), sets(1), jax.random.key(0))
    assert predict(default, sets(1), state) == pytest.approx(chances.mean(axis=1), abs=0.03)
    assert predict(default, sets(0), state) == pytest.approx(np.sqrt(chances).mean(axis=1))
