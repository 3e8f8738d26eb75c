import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from autoeval import Estimator, InputError
from autoeval.metaset.table import Table
from autoeval.methods.estimator import fit_states
from autoeval.methods.paper import linear, network
from autoeval.methods.tuning import Tuning

KEY = jax.random.key(0)


def table(seed, sets=300):
    """Accuracy depends on FD, on the mean, and on one entry of the covariance."""
    rng = np.random.default_rng(seed)
    fd, mean, covariance = (rng.random((sets, *shape), np.float32) for shape in [(1,), (3,), (3, 3)])
    accuracy = 0.6 - 0.4 * fd[:, 0] + 0.2 * mean[:, 0] ** 2 + 0.2 * covariance[:, 1, 2]
    return Table(np.arange(sets), accuracy.astype(float), {"fd": fd, "mean": mean, "covariance": covariance})


def predictions(estimator):
    return np.asarray(estimator.predict(table(2).columns, estimator.fit(table(0), table(1), KEY)))


def test_linear_regression_equals_scikit_learns():
    reference = LinearRegression().fit(table(0).columns["fd"], table(0).accuracy)
    np.testing.assert_allclose(
        predictions(linear("l", "fd")), reference.predict(table(2).columns["fd"]), 1e-5
    )


def test_a_vector_gets_the_ridge_that_validation_prefers():
    fits = [
        make_pipeline(StandardScaler(), Ridge(300 * 10.0**power)).fit(
            table(0).columns["mean"], table(0).accuracy
        )
        for power in range(-5, 1)
    ]
    best = max(fits, key=lambda fit: fit.score(table(1).columns["mean"], table(1).accuracy))
    np.testing.assert_allclose(predictions(linear("l", "mean")), best.predict(table(2).columns["mean"]), 1e-4)


def test_the_network_uses_all_three_inputs():
    # Without the covariance or the mean, the error would be 0.06.
    assert np.std(predictions(network("n", Tuning())) - table(2).accuracy) < 0.015


def test_several_networks_give_the_mean_of_their_estimates():
    one, three = (network("n", Tuning(mlp_checkpoints=2, mlp_networks=count)) for count in (1, 3))
    state, target = three.fit(table(0), table(1), KEY), table(2).columns
    of_networks = [name for name in state if name.startswith(("kernel", "bias", "row_weights"))]
    alone = [one.predict(target, state | {name: state[name][k] for name in of_networks}) for k in range(3)]
    np.testing.assert_allclose(three.predict(target, state), np.mean(alone, axis=0), atol=1e-6)
    np.testing.assert_allclose(alone[0], one.predict(target, one.fit(table(0), table(1), KEY)), atol=1e-6)
    assert np.abs(alone[0] - alone[1]).max() > 1e-3


def test_estimators_fit_on_training_sets_and_are_measured_on_validation_sets():
    def fit(training, validation, key):
        return {"training": training.numbers, "validation": validation.numbers}

    half = Estimator("half", lambda columns, state: np.full(len(columns["fd"]), 0.5), fit=fit)
    given = table(0, 10)
    states, errors = fit_states([half], Table(np.arange(-2, 8), given.accuracy, given.columns), KEY)
    assert states["half"]["training"].tolist() == [-2, -1, 0, 1, 2, 4, 5, 6]
    assert states["half"]["validation"].tolist() == [3, 7]
    assert errors["half"] == pytest.approx(np.sqrt(np.mean((given.accuracy[[5, 9]] - 0.5) ** 2)))


def test_a_faulty_estimator_is_named():
    with pytest.raises(InputError, match="short must give one finite value for each set"):
        fit_states([Estimator("short", lambda columns, state: 0.5)], table(0), KEY)
