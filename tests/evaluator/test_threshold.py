"""Two classes with a threshold, and the scores of a model's ranking."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import autoeval
from autoeval import InputError
from autoeval.methods.evidence import platt_scaling
from autoeval.metrics.ranking import in_top_five, ranking_scores

NAMES = ["good", "nine"]


@pytest.fixture(scope="module")
def detector(digits):
    """Returns one logit, for a 9."""
    fitted = LogisticRegression().fit(digits[0][:1000].reshape(1000, -1) / 255, digits[1][:1000] == 9)
    weights, bias = np.float32(fitted.coef_[0]), np.float32(fitted.intercept_[0])
    return lambda images: images.reshape(len(images), -1) @ weights + bias


@pytest.fixture(scope="module")
def target(held_out, detector):
    return held_out[0], (held_out[1] == 9).astype(int), detector(held_out[0] / np.float32(255))


@pytest.fixture(scope="module")
def fitted(quick_fit, detector, seed_set):
    settings = {"classes": NAMES, "only": ["ensemble"], "intervals": True}
    return quick_fit(detector, seed_set[0], (seed_set[1] == 9).astype(int), threshold=0.2, **settings)


def by_sklearn(labels, probabilities, threshold):
    return {
        "accuracy": metrics.accuracy_score(labels, probabilities >= threshold),
        "precision": metrics.precision_score(labels, probabilities >= threshold),
        "recall": metrics.recall_score(labels, probabilities >= threshold),
        "cross_entropy": metrics.log_loss(labels, probabilities),
        "auroc": metrics.roc_auc_score(labels, probabilities),
        "average_precision": metrics.average_precision_score(labels, probabilities),
    }


def test_ranking_scores_are_scikit_learns_with_ties_and_weights():
    rng = np.random.default_rng(0)
    labels = rng.random(300) < 0.2
    scores, weights = np.round(labels + rng.normal(size=300)), rng.integers(3, size=(4, 300))
    found = ranking_scores(scores, labels, weights)
    for name, reference in {
        "auroc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }.items():
        assert found[name] == pytest.approx([reference(labels, scores, sample_weight=w) for w in weights])


def test_expected_scores_are_ratios_of_sums_over_every_labelling():
    scores, chances = np.array([3.0, 2, 2, 1, 0]), np.array([0.9, 0.3, 0.6, 0.5, 0.1])
    sums = np.zeros((2, 2))
    for labels in map(np.array, itertools.product([0, 1], repeat=5)):
        chance, count = np.prod(np.where(labels, chances, 1 - chances)), labels.sum()
        if 0 < count < 5:
            sums[0] += chance * count * (5 - count) * np.array([metrics.roc_auc_score(labels, scores), 1])
        if count:
            sums[1] += chance * count * np.array([metrics.average_precision_score(labels, scores), 1])
    assert list(ranking_scores(scores, chances).values()) == pytest.approx(sums[:, 0] / sums[:, 1])


def test_classes_that_tie_share_the_last_of_five_places():
    assert in_top_five(np.array([[9, 0, 8, 7, 0, 0, 0, -1]])).tolist() == [[1, 0.5, 1, 1, 0.5, 0.5, 0.5, 0]]


def test_platts_scaling_is_a_logistic_regression_on_its_soft_targets():
    rng = np.random.default_rng(0)
    labels = (rng.random(400) < 0.1).astype(int)
    scores = 7 * labels + 4 * rng.normal(size=400) + 30
    soft = np.where(labels, (labels.sum() + 0.1) / (labels.sum() + 0.2), 0.1 / (400.2 - labels.sum()))
    both = np.tile(scores, 2)[:, None], np.repeat([1, 0], 400), np.append(soft, 1 - soft)
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(*both).predict_proba(scores[:, None])[:, 1]
    temperature, intercept = platt_scaling(scores, labels)
    assert expit(scores / temperature + intercept) == pytest.approx(expected, abs=1e-4)


def test_every_form_of_a_detector_scores_as_in_scikit_learn(detector, target, fitted):
    images, labels, logits = target
    expected = by_sklearn(labels, expit(logits.astype(float)), 0.2)
    assert expected["recall"] > by_sklearn(labels, expit(logits), 0.5)["recall"]
    for result in (
        autoeval.score(images, labels, model=detector, threshold=0.2),
        autoeval.score(images, labels, model=lambda x: expit(detector(np.asarray(x))), threshold=0.2),
        autoeval.score(images, labels, model=fitted, positive="nine"),
        autoeval.score(logits, labels, threshold=0.2),
        autoeval.score(np.stack([0 * logits, logits], axis=1) + 5, labels, threshold=0.2),
    ):
        assert result.metrics == pytest.approx(expected, abs=1e-5)
        assert result.intervals["auroc"][0] < result.auroc < result.intervals["auroc"][1]
    assert f"AUROC: {expected['auroc']:.2%}, 95% interval" in str(result)
    other = autoeval.score(np.stack([0 * logits, logits], axis=1), labels, positive=0)
    assert other.average_precision == pytest.approx(metrics.average_precision_score(1 - labels, -logits))


def test_a_tables_threshold_is_for_its_column_and_includes_equal_values(target, tmp_path):
    labels, rounded = target[1], expit(target[2].astype(float)).round(1).clip(0.1, 0.9)
    rows = (f"{['good', 'defect'][label]},good,{share}" for label, share in zip(labels, rounded, strict=True))
    (tmp_path / "saved.csv").write_text("\n".join(["label,prediction,prob_defect", *rows]))
    for threshold in (0.2, 0.3, 0.7):
        result = autoeval.score(tmp_path / "saved.csv", threshold=threshold, positive="defect")
        assert result.metrics == pytest.approx(by_sklearn(labels, rounded, threshold))


def test_an_evaluator_keeps_its_threshold_and_estimates_the_ranking(fitted, detector, target, tmp_path):
    images, labels, logits = target
    truth, result = by_sklearn(labels, expit(logits), 0.2), fitted.estimate(images)
    assert (result.to_pandas().prediction == "nine").tolist() == (expit(logits) >= 0.2).tolist()
    for name in ("auroc", "average_precision"):
        low, high = result.to_dict()["interval_by_metric"][name]
        assert low < truth[name] <= high and high - low < 0.4
    assert f"AUROC {result.metrics['auroc']:.1%} (" in str(result)
    fitted.save(tmp_path / "saved")
    assert autoeval.load(tmp_path / "saved", model=detector).estimate(images) == result

    everything = dict(enumerate(labels.tolist()))
    for known in (result.with_labels(everything), fitted.estimate(images, labels=everything)):
        found = known.metrics | known.by_class["nine"]
        assert all(found[name] == pytest.approx(truth[name]) for name in truth.keys() & found.keys())
        assert known.interval_by_metric["auroc"]
    assert "auroc" not in fitted.estimate(images, class_prior=[1, 0]).metrics


def test_the_estimated_auroc_does_not_depend_on_the_threshold(detector, seed_set, target):
    seed = detector(seed_set[0] / np.float32(255))[:, None], (seed_set[1] == 9).astype(int)
    features = seed_set[0][:, 6, :, 0], target[0][:, 6, :, 0]
    low, high = (
        autoeval.estimate_from_outputs(
            seed[0], target[2][:, None], labels=seed[1], features=features, threshold=at
        )
        for at in (0.05, 0.8)
    )
    assert low.metrics["auroc"] == pytest.approx(high.metrics["auroc"], abs=1e-4)
    assert low.by_class["1"]["recall"] > high.by_class["1"]["recall"] + 0.3


def test_top_five_accuracy_is_measured_and_estimated_with_over_ten_classes():
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(2, 3000, 20))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)  # The model is calibrated.
    truth = metrics.top_k_accuracy_score(labels[1], logits[1], k=5)
    for scores in (logits[1], softmax(logits[1], axis=1)):
        assert autoeval.score(scores, labels[1]).top5_accuracy == pytest.approx(truth)
    result = autoeval.estimate_from_outputs(*logits, labels=labels[0], features=list(logits))
    assert result.metrics["top5_accuracy"] == pytest.approx(truth, abs=0.03) and "auroc" not in result.metrics
    assert result.with_labels(dict(enumerate(labels[1]))).metrics["top5_accuracy"] == pytest.approx(truth)
    assert autoeval.score(logits[1][:, :10], labels[1] % 10).top5_accuracy is None


@pytest.mark.parametrize(
    ("threshold", "message"),
    [(0.3, "two classes, and there are 10"), (30, "between 0 and 1"), ("0.3", "between"), ([], "between")],
)
def test_a_threshold_that_cannot_apply_is_refused(threshold, message, own_model, seed_set):
    with pytest.raises(InputError, match=message):
        autoeval.fit(own_model, *seed_set, threshold=threshold)
    with pytest.raises(InputError, match=message):
        autoeval.score(np.eye(10) + 0.5, np.arange(10), threshold=threshold)


def test_a_threshold_needs_scores():
    with pytest.raises(InputError, match="needs probabilities or logits"):
        autoeval.score([0, 1, 1], [0, 1, 0], threshold=0.3)
