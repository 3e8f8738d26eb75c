import numpy as np
import pytest


@pytest.fixture(scope="package")
def assert_same_table():
    def check(found, expected, tolerance=0.0):
        np.testing.assert_array_equal(found.numbers, expected.numbers)
        np.testing.assert_array_equal(found.accuracy, expected.accuracy)
        np.testing.assert_array_equal(found.hits, expected.hits)
        assert list(found.columns) == list(expected.columns)
        for name, column in expected.columns.items():
            np.testing.assert_allclose(found.columns[name], column, tolerance, tolerance, err_msg=name)

    return check
