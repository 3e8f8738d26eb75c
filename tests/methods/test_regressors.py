from dataclasses import replace

import jax
import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from autoeval import Estimator, InputError
from autoeval.metaset.table import Table
from autoeval.methods.estimator import as_estimator, fit_state, predict

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
COLUMNS = {"pair": RNG.random((50, 2)), "images": RNG.random((50, 30, 2)), "wide": RNG.random((50, 65))}
TABLE = Table(np.arange(50), RNG.random(50), COLUMNS, entries={"images": ["a", "b"]}, by_image=["images"])


def test_it_predicts_what_the_regressor_does_on_a_target_of_any_size():
    estimator = Estimator.from_sklearn("ridge", Ridge(0.1), ["pair", "images/b"])
    target = replace(TABLE, columns=COLUMNS | {"images": RNG.random((50, 7, 2))})

    def inputs(table):
        return np.column_stack([table.columns["images"][..., 1].mean(axis=1), table.columns["pair"]])

    expected = Ridge(0.1).fit(inputs(TABLE), TABLE.accuracy).predict(inputs(target))
    np.testing.assert_allclose(predict(estimator, target, fit_state(estimator, TABLE, TABLE, KEY)), expected)


def test_a_bare_pipeline_is_named_by_its_regressor_and_reads_the_narrow_columns():
    estimator = as_estimator(make_pipeline(StandardScaler(), Ridge()))
    assert (estimator.name, fit_state(estimator, TABLE, TABLE, KEY)["inputs"].shape) == ("Ridge", (50, 4))


def test_a_random_regressor_is_rebuilt_from_its_state_and_another_is_refused():
    first, again, other = (as_estimator(RandomForestRegressor(5, max_depth=depth)) for depth in (4, 4, 1))
    state = fit_state(first, TABLE, TABLE, KEY)
    np.testing.assert_array_equal(predict(again, TABLE, state), predict(first, TABLE, state))
    with pytest.raises(InputError, match="same parameters"):
        predict(other, TABLE, state)


def test_a_classifier_is_refused():
    with pytest.raises(InputError, match="must be a scikit-learn regressor"):
        as_estimator(LogisticRegression())
