import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from autoeval.metrics.errors import MethodErrors, with_spread


def errors_of(truth, **estimates):
    bounds = {name: np.stack([each - 0.05, each + 0.05], axis=2) for name, each in estimates.items()}
    return MethodErrors(truth, estimates, bounds)


def test_figures_equal_scikit_learns_and_scipys():
    rng = np.random.default_rng(0)
    truth = rng.random((3, 9))
    found = truth + rng.normal(0, 0.1, truth.shape)
    figures = errors_of(truth, a=found, b=truth + 0.02).figures("a", "b")
    references = {
        "rmse": root_mean_squared_error,
        "mean_error": mean_absolute_error,
        "rank_correlation": lambda *pair: stats.spearmanr(*pair).statistic,
        "coverage": lambda true, value: np.mean(np.abs(true - value) <= 0.05),
    }
    for name, reference in references.items():
        by_seed = list(map(reference, truth, found))
        assert (figures[name], figures[f"{name}_std"]) == pytest.approx(
            (np.mean(by_seed), np.std(by_seed, ddof=1))
        )
    assert (figures["width"], figures["difference"]) == pytest.approx((0.1, figures["rmse"] - 0.02))


def test_one_seeds_interval_is_that_of_the_paired_t_test():
    a, b = np.random.default_rng(0).normal(0, 0.1, (2, 1, 12))
    _, low, high = errors_of(np.zeros((1, 12)), a=a, b=b).difference("a", "b")
    expected = np.array(stats.ttest_rel(a[0] ** 2, b[0] ** 2).confidence_interval(0.9))
    assert (low, high) == pytest.approx(expected / (np.sqrt(np.mean(a**2)) + np.sqrt(np.mean(b**2))))


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_interval_of_two_equally_good_methods_holds_zero(seeds):
    rng = np.random.default_rng(0)

    def holds_zero():
        a, b = (
            rng.normal(0, 0.05, (1, 10))
            + rng.normal(0, 0.03, (2, 1, 10))
            + rng.normal(0, 0.02, (2, seeds, 10))
        )
        _, low, high = errors_of(np.zeros((seeds, 10)), a=a, b=b).difference("a", "b")
        return low <= 0 <= high

    assert 0.87 < np.mean([holds_zero() for _ in range(400)]) < 0.99


def test_what_is_undefined_is_shown_as_a_dash():
    figures = MethodErrors.of([[0.5]], [[{"a": 0.6, "b": 0.7}]], [[{"a": None}]]).by_seed("b")
    assert list(map(with_spread, figures.values())) == ["20.00", "20.00", "-", "-", "-", "-"]


def test_r_squared_is_that_of_a_fitted_line():
    truth, estimates = np.random.default_rng(0).random((2, 1, 12))
    line = LinearRegression().fit(estimates.T, truth[0])
    assert errors_of(truth, a=estimates).by_seed("a")["r_squared"] == pytest.approx(
        [line.score(estimates.T, truth[0])]
    )
