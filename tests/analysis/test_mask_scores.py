import math

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from scipy.stats import ttest_1samp
from sklearn import metrics

import autoeval
from autoeval import InputError
from autoeval.metrics.masks import count_pixels, score_of


def cells(row):
    return row.true_positive_area, row.false_positive_area, row.false_negative_area, row.true_negative_area


def scores(row):
    return [
        None if math.isnan(each) else each for each in (row.dice, row.precision, row.recall, row.specificity)
    ]


@pytest.mark.parametrize(
    ("labels", "shape"), [(1, (1, 1)), (3, (37, 53)), (3, (1100, 1001)), (300, (90, 90))]
)
def test_counts_equal_scikit_learns(labels, shape):
    rng = np.random.default_rng(0)
    predicted, annotated = (rng.integers(0, labels + more, shape, np.uint16) for more in (1, 2))
    annotated[0, 0], kept = 1, annotated <= labels
    kept[0, 0] = True
    due = metrics.multilabel_confusion_matrix(
        annotated[kept], predicted[kept], labels=np.arange(1, labels + 1)
    )
    assert np.array_equal(count_pixels(predicted, annotated, labels), due.reshape(-1, 4)[:, [3, 1, 2, 0]])


def test_scores_equal_scikit_learns_and_totals_come_from_summed_counts():
    rng = np.random.default_rng(0)
    pairs = [rng.choice([0, 1, 2, 255], (2, side, 30), p=[0.5, 0.3, 0.1, 0.1]) for side in (5, 40)]
    pairs[0][0] = pairs[0][1]
    result = autoeval.score_masks(*zip(*pairs, strict=True), labels=["artery", "vein"], ignore=255)
    flat = {"0": pairs[0].reshape(2, -1), "1": pairs[1].reshape(2, -1)}
    flat[None] = np.hstack(list(flat.values()))
    assert len(result.rows) == 6
    for row in result:
        predicted, annotated = (
            flat[row.image][:, flat[row.image][1] != 255] == ["artery", "vein"].index(row.label) + 1
        )
        due = [
            f(annotated, predicted) for f in (metrics.f1_score, metrics.precision_score, metrics.recall_score)
        ]
        assert scores(row) == pytest.approx([*due, metrics.recall_score(~annotated, ~predicted)])
        assert (row.predicted_area, row.annotated_area) == (predicted.sum(), annotated.sum())


def test_undefined_values():
    some, none, full = np.eye(2, dtype=bool), np.zeros((2, 2), bool), np.ones((2, 2), bool)
    result = autoeval.score_masks([some, none, none, full], [none, some, none, full])
    total, unannotated, missed, empty, everywhere = result
    assert scores(unannotated) == [None, None, None, 0.5]
    assert scores(missed) == [0, None, 0, 1]
    assert scores(empty) == [None, None, None, 1]
    assert scores(everywhere) == [1, 1, 1, None]
    assert cells(total) == (4, 2, 2, 8) and total.dice == pytest.approx(2 / 3)
    assert "- |" in str(autoeval.score_masks(some, none))


def test_totals_are_exact_past_32_bits(monkeypatch):
    monkeypatch.setattr(
        "autoeval.metrics.masks.count_pixels", lambda *given: count_pixels(*given) * (2**30 + 1)
    )
    (total,) = autoeval.score_masks(np.ones((5, 1, 2), bool), [np.array([[1, 0]])] * 5).totals.values()
    assert cells(total) == (5 * (2**30 + 1), 5 * (2**30 + 1), 0, 0)
    assert score_of(np.array([2**40, 1, 0, 0]), "x").predicted_area == 2**40 + 1


def test_one_count_is_exact_past_32_bits(monkeypatch):
    step = np.array([[0, 2**30, 0]] * 3, np.int32)
    monkeypatch.setattr("autoeval.metrics.masks._areas", lambda *given: step)
    assert count_pixels(*np.ones((2, 5 * 2**20), np.uint8), 1)[0, 0] == 5 * 2**30


def test_regions(tmp_path):
    predicted, annotated = np.random.default_rng(0).random((2, 2, 20, 30)) < 0.5
    star, (y, x) = [(2.2, 1.1), (27.3, 4.2), (12.1, 9.3), (25.4, 18.7), (-3.2, 15.6)], np.indices((20, 30))
    due = {
        "box": (x >= 5) & (x < 15) & (y >= 2) & (y < 6),
        "star": Outline(star).contains_points(np.c_[x.ravel(), y.ravel()] + 0.5).reshape(20, 30),
        "disc": np.hypot(x - 9, y - 9) < 6,
    }
    regions = {"*": {"box": [5, 2, 10, 4]}, "1": {"star": star, "disc": due["disc"]}}
    result = autoeval.score_masks(predicted, annotated, regions=regions)
    inside = [row for row in result if row.roi]
    assert [(row.image, row.roi) for row in inside] == [
        ("0", "box"),
        ("1", "box"),
        ("1", "star"),
        ("1", "disc"),
    ]
    for row in inside:
        pair = annotated[int(row.image)][due[row.roi]], predicted[int(row.image)][due[row.roi]]
        assert cells(row) == tuple(metrics.confusion_matrix(*pair).ravel()[[3, 1, 2, 0]])
    assert result.totals == autoeval.score_masks(predicted, annotated).totals
    (tmp_path / "boxes.csv").write_text("Image;Name;X;Y;Width;Height\n;box;5,0;2;10;4\n")
    assert [
        row for row in autoeval.score_masks(predicted, annotated, regions=tmp_path / "boxes.csv") if row.roi
    ] == inside[:2]


def test_a_box_with_a_thousands_separator_is_refused(tmp_path):
    (tmp_path / "boxes.csv").write_text("x;y;width;height\n1.500;0;20;2\n")
    with pytest.raises(InputError, match=r"line 2: 1\.500 may be thousands"):
        autoeval.score_masks(*np.ones((2, 2, 2000)), regions=tmp_path / "boxes.csv")


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ({"a": [40, 40, 5, 5]}, "covers none"),
        ({"a": [1, 1, 5]}, "must be .x, y, width"),
        ({"a": np.ones((4, 4), bool)}, "mask of shape"),
        ({"7": {"a": [0, 0, 2, 2]}}, "lack a partner of the same name for 7"),
    ],
)
def test_bad_regions(regions, message):
    with pytest.raises(InputError, match=message):
        autoeval.score_masks(np.ones((2, 8, 8)), np.ones((2, 8, 8)), regions=regions)


def test_the_mean_over_images_has_an_interval_like_students():
    sizes = np.random.default_rng(0).integers(1, 41, 12)
    predicted, annotated = (
        np.arange(40) < each[:, None, None] for each in (np.r_[sizes, 5], np.r_[[40] * 12, 0])
    )
    scores = autoeval.score_masks(predicted.repeat(4, 1), annotated.repeat(4, 1), labels=["cell"])
    mean, dice = scores.means["cell"]["dice"], 2 * sizes / (sizes + 40)
    assert (mean.value, mean.images) == (pytest.approx(dice.mean()), 12)
    assert mean.interval == pytest.approx(ttest_1samp(dice, 0).confidence_interval(), abs=0.02)
    assert scores.means["cell"]["precision"].interval is None and str(mean) in str(scores)
