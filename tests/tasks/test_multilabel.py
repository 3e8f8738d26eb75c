"""A multi-label model goes through `fit`, `estimate`, `score`, `compare` and the report."""

import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import autoeval
from autoeval import InputError, Recipe, Step

TAGS, THRESHOLDS = ["even", "<large>", "round", "seven"], [0.5, 0.4, 0.3, 0.2]
RECIPE = Recipe("dim", [Step("brightness", 0.1, 1)], companion_images=0.5)


def tags_of(digits):
    return np.stack([digits % 2 == 0, digits > 4, np.isin(digits, [0, 6, 8, 9]), digits == 7], axis=1)


@pytest.fixture(scope="module")
def tagger(digits):
    rows = digits[0][:1000].reshape(1000, -1) / 255
    fits = [LogisticRegression().fit(rows, tags) for tags in tags_of(digits[1][:1000]).T]
    weights, biases = (
        np.float32([getattr(fit, name)[0] for fit in fits]) for name in ("coef_", "intercept_")
    )
    return lambda images: images.reshape(len(images), -1) @ weights.T + biases


@pytest.fixture(scope="module")
def encoder(digits):
    """Its features ignore brightness, as a pretrained network's do."""
    rows = (
        digits[0][:1000].reshape(1000, -1)
        / np.linalg.norm(digits[0][:1000].reshape(1000, -1), axis=1)[:, None]
    )
    centres = np.float32(rows[:200])

    def features(images):
        flat = images.reshape(len(images), -1)
        return (flat / ((flat**2).sum(axis=1, keepdims=True) + 1e-9) ** 0.5 @ centres.T) ** 8

    return features


@pytest.fixture(scope="module")
def fitted(tagger, encoder, seed_set):
    settings = {"recipe": RECIPE, "sets": 12, "set_size": 64, "encoder": encoder, "threshold": THRESHOLDS}
    return autoeval.fit(tagger, seed_set[0], tags_of(seed_set[1]), classes=TAGS, **settings)


@pytest.fixture(scope="module")
def dark(held_out):
    return held_out[0] * np.float32(0.35 / 255), tags_of(held_out[1])


def by_sklearn(probabilities, tags, thresholds=THRESHOLDS):
    predicted = probabilities >= thresholds
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(tags, predicted, zero_division=np.nan)
    return {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "accuracy": (predicted == tags).mean(axis=0),
        "auroc": metrics.roc_auc_score(tags, probabilities, average=None),
        "average_precision": metrics.average_precision_score(tags, probabilities, average=None),
    }


def test_every_form_scores_as_in_scikit_learn(tagger, fitted, held_out):
    images, tags = held_out[0], tags_of(held_out[1])
    logits = tagger(images / np.float32(255))
    expected = by_sklearn(expit(logits.astype(float)), tags)
    named = {"threshold": dict(zip(TAGS[:0:-1], THRESHOLDS[:0:-1], strict=True)), "classes": TAGS}
    for result in (
        autoeval.score(images, tags, model=fitted),
        autoeval.score(images, tags, model=tagger, **named),
        autoeval.score(images, tags, model=lambda x: expit(tagger(np.asarray(x))), **named),
        autoeval.score(logits, tags, **named),
        autoeval.score(expit(logits), tags, task="multilabel", **named),
    ):
        for name, values in expected.items():
            assert [result.by_class[tag][name] for tag in TAGS] == pytest.approx(values, abs=1e-4)
            metric = "macro_f1" if name == "f1" else name
            assert result.metrics[metric] == pytest.approx(values.mean(), abs=1e-4)
            assert result.intervals[metric][0] < values.mean() < result.intervals[metric][1]
        assert result.cross_entropy == pytest.approx(
            metrics.log_loss(tags.ravel(), expit(logits).ravel()), 1e-4
        )


def test_a_drop_is_estimated_for_each_label(fitted, tagger, dark):
    truth = by_sklearn(expit(tagger(dark[0])), dark[1])
    result = fitted.estimate(dark[0], class_prior=dark[1].mean(axis=0))
    assert truth["f1"].mean() < fitted.seed_accuracy - 0.15 and fitted.alerts([result]) == [True]
    assert (result.metric, result.mix_source, list(result.by_class)) == ("macro_f1", "given", TAGS)
    for name in ("recall", "f1", "accuracy", "auroc", "average_precision"):
        assert [result.by_class[tag][name] for tag in TAGS] == pytest.approx(truth[name], abs=0.1)
    for metric, (low, high) in result.to_dict()["interval_by_metric"].items():
        assert low < truth["f1" if metric == "macro_f1" else metric].mean() < high < low + 0.3
    assert result.value == pytest.approx(np.mean([scores["f1"] for scores in result.by_class.values()]))
    assert autoeval.compare(fitted, {"dark": dark}).truth["dark"] == pytest.approx(truth["f1"].mean())


def test_slices_are_named_and_found(fitted, held_out):
    is_turned = np.arange(len(held_out[0])) % 3 == 0
    images = np.where(is_turned[:, None, None, None], np.rot90(held_out[0], axes=(1, 2)), held_out[0])
    named = fitted.estimate(images, by=is_turned).slices
    assert named["True"].value == pytest.approx(fitted.estimate(images[is_turned]).value, abs=0.01)
    worst, *_ = fitted.estimate(images, by="auto").slices.values()
    assert is_turned[worst.indices].mean() > 0.8 and worst.value < named["False"].value - 0.1


def test_a_label_is_estimated_as_two_classes_are(fitted, tagger, encoder, seed_set, dark):
    both = seed_set[0] / np.float32(255), dark[0]
    alone = autoeval.estimate_from_outputs(
        *(tagger(images)[:, [3]] for images in both),
        labels=(seed_set[1] == 7).astype(int),
        features=list(map(tagger, both)),
        encoded=list(map(encoder, both)),
        threshold=THRESHOLDS[3],
        class_prior=[0.88, 0.12],
    )
    result = fitted.estimate(dark[0], class_prior={"seven": 0.12})
    expected = {name: (alone.metrics | alone.by_class["1"])[name] for name in result.by_class["seven"]}
    assert result.by_class["seven"] == pytest.approx(expected, abs=1e-3)
    assert result.by_class["even"] == fitted.estimate(dark[0]).by_class["even"]


def test_it_is_stored_and_reported(fitted, tagger, encoder, dark, tmp_path):
    fitted.save(tmp_path / "saved")
    loaded = autoeval.load(tmp_path / "saved", model=tagger, encoder=encoder)
    for prior in ("estimate", None):
        result = loaded.estimate(dark[0], class_prior=prior)
        assert result == fitted.estimate(dark[0], class_prior=prior)
    autoeval.write_report(tmp_path / "report.html", loaded, {"dark": result})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Macro F1 has fallen" in page and "&lt;large&gt;" in page and "<large>" not in page


def test_a_label_that_no_image_has_is_left_out(quick_fit, tagger, seed_set, held_out):
    kept = seed_set[1] != 7
    evaluator = quick_fit(tagger, seed_set[0][kept], tags_of(seed_set[1][kept]), sets=8, task="multilabel")
    assert "have 3 (0)" in evaluator.warnings[0].message
    result = evaluator.estimate(held_out[0][held_out[1] != 7])
    assert list(result.by_class) == ["0", "1", "2"] and result.interval is None
    assert result.value == pytest.approx(evaluator.seed_accuracy, abs=0.05)


def test_outputs_in_another_order_are_noticed(quick_fit, tagger, seed_set):
    evaluator = quick_fit(
        tagger, seed_set[0], tags_of(seed_set[1])[:, [3, 1, 2, 0]], sets=8, classes=list("abcd")
    )
    assert "stand for: d, b, c, a" in evaluator.warnings[0].message


def test_what_does_not_fit_is_refused(fitted, tagger, seed_set, dark):
    tags = tags_of(seed_set[1])
    for labels, options, message in [
        (tags[:, :3], {}, "3 columns, and the model has 4"),
        (tags, {"threshold": [0.2, 0.3]}, "one for each of 4 labels"),
        (tags, {"threshold": {"odd": 0.3}, "classes": TAGS}, "threshold.*odd"),
        (tags, {"restrict": True}, "for single-label classifiers"),
        (tags, {"task": "classification"}, 'task="multilabel"'),
        (seed_set[1], {"task": "multilabel"}, "N x K values of 0 and 1"),
    ]:
        with pytest.raises(InputError, match=message):
            autoeval.fit(tagger, seed_set[0], labels, **options)
    for options in ({"class_prior": [3, 1, 1, 1]}, {"class_prior": [0.5]}, {"labels": {0: "even"}}):
        with pytest.raises(InputError, match="multi-label model"):
            fitted.estimate(dark[0], **options)


def test_slices_share_out_the_given_shares_and_are_valid_json(fitted, dark):
    prior = {"seven": 0.4, "even": 0.1}
    result = fitted.estimate(dark[0], class_prior=prior, by=["all"] * len(dark[0]))
    assert result.slices["all"].class_mix == pytest.approx(result.class_mix, abs=0.005)
    assert result.slices["all"].value == pytest.approx(result.value, abs=0.005)
    written = fitted.estimate(dark[0], by=np.minimum(np.arange(len(dark[0])), 20)).to_dict()
    assert json.dumps(written, allow_nan=False) and set(written["slices"]["20"]["by_class"]) == set(TAGS)
