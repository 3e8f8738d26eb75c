import numpy as np
import pytest

from autoeval import InputError
from autoeval.data.labels import checked_labels, class_indices, class_names


def indices(labels, names=None, classes=3):
    return class_indices(checked_labels(labels, len(labels)), classes, names).tolist()


@pytest.mark.parametrize(
    "labels",
    [
        [2, 0, 1],
        [2.0, 0.0, 1.0],
        [[2], [0], [1]],
        ["2", "0", "1"],
        np.array([2, 0, 1], object),
        np.uint8([2, 0, 1]),
    ],
)
def test_every_spelling_of_indices_gives_the_same(labels):
    assert indices(labels) == [2, 0, 1]


def test_a_missing_class_moves_no_other():
    assert indices(["dog", "ant"], ("ant", "cat", "dog")) == [2, 0]
    assert indices([3, 1], ("1", "2", "3")) == [2, 0]


def test_numbered_class_folders_sort_by_value():
    assert class_names(np.array(["10", "9", "2"])) == ("2", "9", "10")


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        ([1, 2, 3], None, "count from 1, subtract 1"),
        ([0, -1], None, "run from -1 to 0"),
        (["dog", "ant"], None, "does not say which logit is which"),
        (["dog", "eel"], ("ant", "cat", "dog"), "include eel"),
        ([0, 1], ("1", "2", "3"), "include 0"),
        ([0.5, 1], None, "whole numbers"),
        ([np.nan, 1], None, "missing"),
        ([None, 1], None, "missing"),
        (np.eye(3), None, "one-hot"),
    ],
)
def test_bad_labels_name_the_cause(labels, names, message):
    with pytest.raises(InputError, match=message):
        indices(labels, names)
