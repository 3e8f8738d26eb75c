import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import autoeval
from autoeval import InputError

LABELS, PREDICTIONS = [1] * 10 + [0] * 10, [1] * 8 + [0] * 2 + [1] + [0] * 9


@pytest.fixture
def scored(tmp_path):
    def run(text, encoding="utf-8", **settings):
        (tmp_path / "table.csv").write_text(text, encoding, newline="")
        return autoeval.score(tmp_path / "table.csv", **settings)

    return run


def table(header, form, end="\n"):
    rows = (
        form(label, predicted, n // 2)
        for n, (label, predicted) in enumerate(zip(LABELS, PREDICTIONS, strict=True))
    )
    return end.join([header, *rows, ""])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (table("label,prediction,subject", "{},{},{}".format), "utf-8"),
        (table("Run 7;;\r\n;;\r\n Label ;Prediction;Subject ID", "{},0;{};Zoë {}".format, "\r\n"), "cp1252"),
        (table("\tpatient\ty_pred\ty_true", "9\t{2:03}\t{1}.0\t{0}".format), "utf-16"),
        (table("label,prediction,subject", lambda a, b, s: f"{a},{str(bool(b)).upper()},{s}"), "utf-8-sig"),
        (table("label,prediction,subject,collection", lambda a, b, s: f"{a},{b},{s % 5},{s // 5}"), "utf-8"),
    ],
)
def test_the_worked_example_as_spreadsheets_save_it(scored, text, encoding):
    result = scored(text, encoding)
    assert (result.recall, result.precision, result.accuracy) == pytest.approx((0.8, 8 / 9, 0.85))
    assert (result.confusion, result.subjects, result.subjects_with_errors) == ([[9, 1], [2, 8]], 10, 2)
    assert result.cross_entropy is None


def test_with_no_errors_the_bound_counts_subjects_and_the_bootstrap_shows_nothing():
    labels = np.arange(40) // 2 % 2
    result = autoeval.score(labels, labels, groups=np.arange(40) // 2)
    assert result.error_upper_bound == pytest.approx(0.139, abs=5e-4)
    assert autoeval.score(labels, labels).error_upper_bound == pytest.approx(0.072, abs=5e-4)
    assert set(result.intervals.values()) == {None} and "bootstrap shows nothing" in str(result)
    assert autoeval.score(1 - labels, labels).error_upper_bound == 1


def test_against_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    labels, groups = rng.integers(0, 4, 600), rng.integers(0, 80, 600)
    logits = rng.normal(size=(600, 4)) + rng.uniform(0, 6, 80)[groups, None] * np.eye(4)[labels]
    chances, predicted = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), logits.argmax(axis=1)
    result = autoeval.score(chances, labels, groups=groups)
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, predicted, average=None)
    assert result.confusion == metrics.confusion_matrix(labels, predicted).tolist()
    assert (result.precision, result.recall) == pytest.approx((precision.mean(), recall.mean()))
    assert result.by_class["2"]["recall"] == autoeval.score(predicted, labels, positive=2).recall == recall[2]
    assert result.cross_entropy == pytest.approx(metrics.log_loss(labels, chances))
    assert autoeval.score(logits, labels).cross_entropy == pytest.approx(result.cross_entropy)
    exact = stats.binomtest(len(set(groups[predicted != labels])), 80, alternative="less").proportion_ci()
    assert result.error_upper_bound == pytest.approx(exact.high)
    counts = np.bincount(groups, predicted == labels), np.bincount(groups)
    reference = stats.bootstrap(
        counts, lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", random_state=0
    )
    assert result.intervals["accuracy"] == pytest.approx(reference.confidence_interval, abs=0.005)
    assert np.ptp(result.intervals["accuracy"]) > 1.3 * np.ptp(
        autoeval.score(predicted, labels).intervals["accuracy"]
    )


def test_a_model_scores_as_its_outputs_do(own_model, held_out, tmp_path):
    np.savez(tmp_path / "set.npz", images=held_out[0], labels=held_out[1], groups=np.arange(297) // 3)
    found = autoeval.score(tmp_path / "set.npz", model=own_model)
    due = autoeval.score(own_model(held_out[0] / 255), held_out[1], groups=np.arange(297) // 3)
    assert (found.confusion, found.subjects, found.error_upper_bound) == (
        due.confusion,
        99,
        due.error_upper_bound,
    )
    assert found.cross_entropy == pytest.approx(due.cross_entropy, rel=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "label,prediction,probability\n1,1,0.9\n0,0,0.2\n0,1,0.6\n",
        "label,prediction,probability\n1,1,0.9\n0,0,0.8\n0,1,0.6\n",
        "label,prediction,probability\n1,1,0.9\n0,0,0.8\n1,0,0.6\n",
        "label,prediction,p0,p1\nTRUE,TRUE,.1,.9\nFALSE,FALSE,.8,.2\nFALSE,TRUE,.4,.6\n",
        "true_label,label,prob_class_0,prob_class_1\n1,1,.1,.9\n0,0,.8,.2\n0,1,.4,.6\n",
        "class,y_true,y_pred,a_prob,b_prob\nx,b,b,.1,.9\nx,a,a,.8,.2\nx,a,b,.4,.6\n",
        "label,prediction,prob\n1.00e+00,1,\uff10\uff0e\uff19\n0.00e+00,0,.2\n0,\uff11,.6\n",
        "label;prob\n1;90%\n0;20 %\n0;60,0%\n",
        "label,prediction,p1,p0\n1,1,90,10\n0,0,20,80\n0,1,60,40\n",
        "label,prediction,P(dog),P(cat),confidence\nDog,dog,.9,.1,.9\ncat,cat,.2,.8,.8\ncat,dog,.6,.4,.6\n",
        "label,prediction,prob_dog\ndog,dog,.9\ncat,cat,.2\ncat,dog,.6\n",
        "label,cat,dog,fox\ndog,.1,.9,0\ncat,.8,.1,.1\ncat,.4,.6,0\n",
    ],
)
def test_probabilities_in_a_table(scored, text):
    result = scored(text)
    assert (result.cross_entropy, result.accuracy) == pytest.approx((-np.log([0.9, 0.8, 0.4]).mean(), 2 / 3))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("label,prediction,probability\na,b,0.9\nc,c,0.6\n", "no_cross_entropy"),
        ("label,prediction,p0,p1\n0,0,0.9,0.9\n1,0,0.6,0.4\n", "no_cross_entropy"),
        ("label,prediction,p0,p1\n0,0,1,0\n1,0,1,0\n", "zero_probability"),
    ],
)
def test_suspect_probabilities_are_warned_about(scored, text, code):
    assert scored(text).warnings[0].code == code


def test_the_positive_class_and_named_classes_place_the_probabilities(scored):
    assert autoeval.score([0.9, 0.2], ["abnormal", "normal"], positive="abnormal").accuracy == 1
    assert scored("label,probability\n2,0.9\n1,0.2\n", positive=2).accuracy == 1
    assert scored("label,p0,p1\ndog,.1,.9\ncat,.8,.2\n", classes=["cat", "dog"]).accuracy == 1
    assert scored("label,prediction\nTRUE,TRUE\nTRUE,FALSE\n", positive="TRUE").recall == 0.5
    assert scored("group,label,prediction\ntreated,1,1\ntreated,0,0\n").subjects == 2


def test_undefined_values_are_none(scored):
    result = scored("label,prediction\n0,0\n0,0\n")
    assert (result.precision, result.recall, result.positive) == (None, None, "1")
    assert scored("label,prediction\ncat,0\ndog,1\n", classes=["cat", "dog"]).accuracy == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,prediction\n1,1\n0,\n", "line 3: the prediction is missing"),
        ("label,prediction\n1,0.93\n", "0.93 is not a class"),
        ("label,prediction,subject\n1,1,a\n0,1,\n", "line 3: the subject is missing"),
        ("label,prediction\ncat,0\ndog,1\n", "no class in common"),
        ("file,label\na.png,1\n", "no column named prediction"),
        ("a,b\n1,1\n", "columns named label and prediction"),
        ("label,prediction\n", "no rows"),
        ("label,prediction\n1,1\n0,1\nTotal,2\n", "line 4: this row sums up"),
    ],
)
def test_bad_tables(scored, text, message):
    with pytest.raises(InputError, match=message):
        scored(text)
