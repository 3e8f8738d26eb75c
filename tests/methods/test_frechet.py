import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from autoeval import InputError, frechet_distance


def features(seed, rows, width=64):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, width)) @ rng.normal(size=(width, width)) + rng.normal(size=width)


def traces(a, b):
    return sum(np.var(np.asarray(each, np.float64), axis=0, ddof=1).sum() for each in (a, b))


def scipy_distance(a, b):
    """The trace term is the nuclear norm of the centred rows' cross products, also when singular."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    cross = (a - a.mean(axis=0)) @ (b - b.mean(axis=0)).T / np.sqrt((len(a) - 1) * (len(b) - 1))
    return (
        np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2) + traces(a, b) - 2 * scipy.linalg.svdvals(cross).sum()
    )


def test_equals_the_textbook_formula_with_sqrtm():
    a, b = features(0, 500), features(1, 400)
    root = scipy.linalg.sqrtm(np.cov(a.T) @ np.cov(b.T)).real
    expected = np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2) + traces(a, b) - 2 * np.trace(root)
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-8)


CASES = {
    "fewer rows than columns": (features(0, 5), features(1, 500)),
    "both singular": (features(0, 5), features(1, 7)),
    "half the columns zero": (features(0, 200) * (np.arange(64) < 32), features(1, 200)),
    "all rows equal": (np.ones((50, 64)), features(1, 200)),
    "square and asymmetric": (features(0, 64), features(1, 64)),
    "far from zero": (
        (features(0, 300) + 1e5).astype(np.float32),
        (features(1, 300) + 1e5).astype(np.float32),
    ),
    "half precision": (
        (features(0, 300) * 100).astype(np.float16),
        (features(1, 300) * 100).astype(np.float16),
    ),
    "one column": (features(0, 30, 1), features(1, 30, 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_hard_inputs_agree_with_scipy_both_ways(case):
    a, b = CASES[case]
    expected = pytest.approx(scipy_distance(a, b), abs=1e-6 * traces(a, b))
    assert frechet_distance(a, b) == expected
    assert frechet_distance(b, a) == expected


@given(
    seed=st.integers(0, 10**6), rows=st.integers(2, 80), width=st.integers(1, 40), power=st.integers(-6, 6)
)
def test_any_shape_and_scale_agrees_with_scipy(seed, rows, width, power):
    a, b = features(seed, rows, width) * 10.0**power, features(seed + 1, 30, width) * 10.0**power
    assert frechet_distance(a, b) == pytest.approx(scipy_distance(a, b), abs=1e-6 * traces(a, b))
    assert 0 <= frechet_distance(a, a) <= 1e-6 * traces(a, a)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.zeros((9, 3)), "same width"),
        (np.zeros((1, 4)), "at least two rows"),
        (np.zeros(4), "N x D"),
        (np.full((9, 4), np.nan), "NaN"),
        (np.full((9, 4), "a"), "real numbers"),
    ],
)
def test_bad_features_name_the_cause(other, message):
    with pytest.raises(InputError, match=message):
        frechet_distance(np.zeros((9, 4)), other)
