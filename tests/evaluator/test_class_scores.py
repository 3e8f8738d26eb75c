"""An estimate's scores by class, and its table of images."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, precision_recall_fscore_support

import autoeval
from autoeval.methods.joint import JointTable


def predictions_of(model, images):
    return np.asarray(model(images / np.float32(255))[0]).argmax(axis=1)


def check_consistency(result):
    confusion = result.confusion
    assert confusion.min() >= 0 and confusion.sum() == pytest.approx(result.images)
    assert np.trace(confusion) / result.images == pytest.approx(result.value)
    for name, scores in result.by_class.items():
        k = result.classes.index(name)
        assert scores["recall"] * confusion[k].sum() == pytest.approx(confusion[k, k])
        assert scores["precision"] * confusion[:, k].sum() == pytest.approx(confusion[k, k])
        assert scores["f1"] * (scores["recall"] + scores["precision"]) == pytest.approx(
            2 * scores["recall"] * scores["precision"]
        )
        assert all(
            low <= scores[score] <= high
            for score, (low, high) in result.interval_by_class.get(name, {}).items()
        )
    means = {name: np.mean([each[name] for each in result.by_class.values()]) for name in ("f1", "recall")}
    assert result.metrics == pytest.approx(
        {"accuracy": result.value, "macro_f1": means["f1"], "balanced_accuracy": means["recall"]}
    )


@given(st.integers(0, 100), st.sampled_from([0, 1e-4, 0.3, 0.99, 1]), st.sampled_from(["given", "assumed"]))
def test_the_probabilities_have_any_accuracy_asked_for(seed, accuracy, source):
    rng = np.random.default_rng(seed)
    predicted, prior = rng.integers(4, size=30), rng.permutation([0, 0, 0.2, 0.8])
    table = JointTable(
        np.arange(30), np.arange(4), predicted, np.eye(4)[rng.integers(4, size=30)], prior, source
    )
    found = table.with_p_correct(rng.choice([0, 0.5, 1], 30)).with_accuracy(accuracy).probabilities
    assert found.min() >= 0 and found.sum(axis=1) == pytest.approx(1)
    assert found[np.arange(30), predicted].mean() == pytest.approx(accuracy, abs=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"class_prior": "estimate"},
        {"class_prior": {3: 1}},
        {"labels": dict.fromkeys(range(20), 3), "class_prior": {1: 1, 2: 1}},
    ],
)
def test_the_scores_agree_with_one_another(evaluator, held_out, lenet, settings):
    images = np.roll(held_out[0], 1, axis=2)
    result = evaluator.estimate(images, **settings)
    check_consistency(result)
    predicted, table = predictions_of(lenet, images), result.to_pandas()
    assert result.confusion.sum(axis=0) == pytest.approx(
        np.bincount(predicted, minlength=10)[list(map(int, result.classes))]
    )
    assert table.prediction.tolist() == predicted.astype(str).tolist()
    assert table.chance.mean() == pytest.approx(result.value)


def test_with_every_label_the_scores_are_scikit_learns(evaluator, held_out, lenet):
    images, labels = np.roll(held_out[0], 1, axis=2), held_out[1]
    result, predicted = evaluator.estimate(images, labels=labels), predictions_of(lenet, images)
    np.testing.assert_allclose(result.confusion, confusion_matrix(labels, predicted), atol=1e-6)
    expected = np.array(
        precision_recall_fscore_support(labels, predicted, average=None, zero_division=0)[:3]
    ).T
    np.testing.assert_allclose(
        [list(each.values()) for each in result.by_class.values()], expected, atol=1e-6
    )
    assert result.metrics["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, predicted))


def test_saved_outputs_have_scores_by_class_too(lenet, seed_set, held_out):
    seed, target = (lenet(each[0] / np.float32(255))[0] for each in (seed_set, held_out))
    check_consistency(autoeval.estimate_from_outputs(seed, target, labels=seed_set[1]))


def test_a_class_that_collapses_is_named_and_explained(evaluator, held_out, lenet, tmp_path):
    images, sevens = held_out[0].copy(), held_out[1] == 7
    images[sevens] = 255 - images[sevens]
    result = evaluator.estimate(images)
    (warning,) = [each for each in result.warnings if each.code == "class_collapse"]
    assert warning.message.startswith("A class has collapsed: 7 (")
    assert min(result.by_class, key=lambda name: result.by_class[name]["recall"]) == "7"
    low, high = result.interval_by_class["7"]["recall"]
    assert low <= np.mean(predictions_of(lenet, images[sevens]) == 7) <= high
    autoeval.write_report(tmp_path / "r.html", evaluator, {"sevens": result})
    assert (
        "Look first at the class" in (page := (tmp_path / "r.html").read_text("utf-8"))
        and "<tr><td>7</td>" in page
    )
    assert "class_collapse" not in [each.code for each in evaluator.estimate(held_out[0]).warnings]


def test_the_table_has_the_images_beyond_the_sample_too(evaluator, held_out, lenet):
    state = evaluator._state
    capped = tuple(replace(each, cap=min(each.cap, 120)) for each in state.methods.representations)
    small = autoeval.Evaluator(replace(state, methods=state.methods._replace(representations=capped)))
    result = small.estimate(held_out[0])
    check_consistency(result)
    assert result.to_pandas().prediction.tolist() == predictions_of(lenet, held_out[0]).astype(str).tolist()
