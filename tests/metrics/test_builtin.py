from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import autoeval
from autoeval.metrics import metric as builtin
from autoeval.metrics.metric import Metric
from autoeval.tasks.classification import CLASSIFICATION


def class_counts(predicted, labels, classes):
    matrices = metrics.multilabel_confusion_matrix(labels, predicted, labels=range(classes))
    return matrices[:, [1, 0, 1], [1, 1, 0]]


@given(seed=st.integers(0, 10**6), images=st.integers(1, 40))
def test_metrics_of_counts_equal_scikit_learns(seed, images):
    labels, predicted = np.random.default_rng(seed).integers(5, size=(2, images))
    counts, every_class = (
        class_counts(predicted, labels, 5),
        {"labels": range(5), "average": None, "zero_division": np.nan},
    )
    assert builtin.accuracy(counts) == pytest.approx(metrics.accuracy_score(labels, predicted))
    np.testing.assert_allclose(
        builtin.precision(counts), metrics.precision_score(labels, predicted, **every_class)
    )
    np.testing.assert_allclose(builtin.recall(counts), metrics.recall_score(labels, predicted, **every_class))
    f1 = np.where(np.isin(range(5), labels), metrics.f1_score(labels, predicted, **every_class), np.nan)
    np.testing.assert_allclose(builtin.f1(counts), f1)


def test_a_metasets_counts_give_any_metric(own_model, seed_set):
    macro_f1 = Metric("macro_f1", "macro F1", lambda counts: builtin.mean_of_defined(builtin.f1(counts)))
    settings = {"recipe": autoeval.Recipe("turn", [autoeval.Step("rotation", 20, 60)]), "set_size": 150}
    task = replace(CLASSIFICATION, metric=macro_f1)
    generated = autoeval.make_metaset(own_model, *seed_set, sets=4, task=task, only=["linear"], **settings)
    drawn = autoeval.draw_set(*seed_set, 3, **settings)
    predicted = own_model(drawn.images).argmax(axis=1)
    np.testing.assert_array_equal(generated.table.counts[-1], class_counts(predicted, drawn.labels, 10))
    np.testing.assert_array_equal(generated.table.hits[-1], predicted == drawn.labels)
    assert generated.table.accuracy[-1] == pytest.approx(
        metrics.f1_score(drawn.labels, predicted, average="macro")
    )
    on_seed_set = own_model(seed_set[0] / 255).argmax(axis=1)
    assert autoeval.fit_estimators(generated, intervals=False).seed_accuracy == pytest.approx(
        metrics.f1_score(seed_set[1], on_seed_set, average="macro")
    )


def test_an_evaluator_for_another_metric_does_not_open_as_accuracy(quick_fit, own_model, seed_set, tmp_path):
    task = replace(
        CLASSIFICATION, metric=Metric("recall_of_0", "recall", lambda c: builtin.recall(c)[..., 0])
    )
    quick_fit(own_model, *seed_set, task=task, sets=4).save(tmp_path / "evaluator")
    assert autoeval.load(tmp_path / "evaluator", model=own_model, task=task).metric == "recall_of_0"
    with pytest.raises(autoeval.InputError, match="with the metric 'recall_of_0'"):
        autoeval.load(tmp_path / "evaluator", model=own_model)
