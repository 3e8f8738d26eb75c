import numpy as np
import pytest

from autoeval.metaset.gallery import explaining_shifts

NAMES = np.array(list("abcdef"))


@pytest.mark.parametrize(
    ("strengths", "expected"),
    [
        ({0: 0.3}, ["a"]),
        ({4: 1, 2: 0.8}, ["e", "c"]),
        ({1: 1, 3: 0.1}, ["b"]),
        ({0: -1}, []),
        ({9: 1}, []),
        ({0: 1, 9: 0.8}, []),
        ({0: 9}, []),
    ],
)
def test_shifts_are_told_apart_though_the_sets_mix_them(strengths, expected):
    rng = np.random.default_rng(0)
    has = rng.random((300, 6)) < 0.5
    changes = has @ np.eye(6, 12) + rng.normal(0, 0.1, (300, 12))
    change = np.array([strengths.get(index, 0.0) for index in range(12)])
    assert explaining_shifts(change, changes, [list(NAMES[row]) for row in has]) == expected


def test_sets_without_shifts_explain_nothing():
    assert explaining_shifts(np.ones(12), np.zeros((5, 12)), [[]] * 5) == []
