"""Multi-label classification, defined here and nowhere in the library, goes through `fit` and `estimate`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pypdf import PdfReader
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import autoeval
from autoeval import InputError, Recipe, Representation, Step
from autoeval.data.images import checked_images
from autoeval.io.dataset import Dataset, hold
from autoeval.io.readers import open_images
from autoeval.methods.builtin import Methods
from autoeval.methods.paper import linear
from autoeval.metrics.metric import Metric, Scorer, count_matches, f1
from autoeval.shifts.sampler import SeedImages
from autoeval.tasks.task import SeedSet, Task

RIDGE = linear("ridge", "tags")


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiLabel(Task):
    """An image has any number of tags, and the model gives one logit for each."""

    signals: Representation

    def methods(self, models, tuning):
        return Methods((self.signals,), (RIDGE,))

    def read_seed_set(self, model, data):
        images = checked_images(data.images)
        convert = model.preprocessing_for(open_images(images))
        checked = model.checked_on(images, convert, self.output(), data.classes)
        return SeedSet(
            checked, SeedImages(convert(images), data.labels), hold(Dataset.of(open_images(images)), convert)
        )

    def scorer(self, model):
        return Scorer(self.metric, lambda outputs, tags: count_matches(outputs.logits > 0, tags == 1))

    def open_labelled(self, model, data):
        return Dataset.of(open_images(data.images), data.labels)


def tag_signals(outputs, state):
    return jnp.stack([outputs.logits > 0, jax.nn.sigmoid(outputs.logits)], axis=2)


def with_roots(means, state):
    """F1 is a curved function of how many tags are found."""
    return np.concatenate([means, np.sqrt(means)], axis=1)


def tagging(metric, label_axis):
    signals = Representation("tags", tag_signals, reduce="mean", finish=with_roots, label_axis=label_axis)
    return MultiLabel(
        name="multi-label",
        noun="tagger",
        metric=metric,
        recipe=Recipe("dim", [Step("brightness", 0.1, 1, spread=0.1)]),
        sets=80,
        set_size=300,
        signals=signals,
        method="ridge",
    )


BY_TAG = tagging(Metric("f1", "F1", f1, percent=False), label_axis=0)
WHOLE = tagging(Metric("macro_f1", "macro F1", lambda counts: f1(counts).mean(axis=-1)), label_axis=None)
TAGS = ["even", "large", "round"]


def tags_of(digits):
    return np.stack([digits % 2 == 0, digits > 4, np.isin(digits, [0, 6, 8, 9])], axis=1).astype(np.int32)


@pytest.fixture(scope="module")
def tagger(digits):
    """It misses more tags as images get darker."""
    rows = digits[0][:1000].reshape(1000, -1) / 255
    fits = [LogisticRegression().fit(rows, tags) for tags in tags_of(digits[1][:1000]).T]
    weights, biases = (
        np.float32([getattr(each, name)[0] for each in fits]) for name in ("coef_", "intercept_")
    )
    return lambda images: (
        images.reshape(len(images), -1) @ weights.T + biases - 1.5 + 5 * images.mean(axis=(1, 2))
    )


@pytest.fixture(scope="module")
def dark(held_out):
    return held_out[0] * np.float32(0.4 / 255), tags_of(held_out[1])


def true_f1(tagger, images, tags):
    return f1_score(tags, tagger(images) > 0, average=None)


def test_a_metric_by_class_is_estimated_stored_and_reported(tagger, seed_set, dark, tmp_path):
    given = seed_set[0], tags_of(seed_set[1])
    evaluator = autoeval.fit(tagger, *given, task=BY_TAG, classes=TAGS, metaset=tmp_path / "sets")
    drawn = autoeval.draw_set(*given, 5, model=tagger, task=BY_TAG, **evaluator.settings)
    assert evaluator.metaset.accuracy[5] == pytest.approx(
        true_f1(tagger, drawn.images, drawn.labels), abs=0.01
    )

    result, truth = evaluator.estimate(dark[0]), true_f1(tagger, *dark)
    assert truth.mean() < evaluator.seed_accuracy - 0.25
    assert result.by_label == pytest.approx(dict(zip(TAGS, truth, strict=True)), abs=0.12)
    assert result.metric == "f1" and result.interval[0] < truth.mean() < result.interval[1]
    assert autoeval.compare(evaluator, {"dark": dark}).truth["dark"] == pytest.approx(truth.mean(), abs=0.005)

    evaluator.save(tmp_path / "evaluator")
    assert autoeval.load(tmp_path / "evaluator", model=tagger, task=BY_TAG).estimate(dark[0]) == result
    with pytest.raises(InputError, match="the task 'multi-label'"):
        autoeval.load(tmp_path / "evaluator", model=tagger)
    stored = autoeval.load_metaset(tmp_path / "sets")
    assert stored.validation_rmse([RIDGE]) == evaluator.validation_rmse

    autoeval.write_report(tmp_path / "report.pdf", evaluator, {"dark": result})
    text = " ".join(page.extract_text() for page in PdfReader(tmp_path / "report.pdf").pages)
    assert "Estimated F1" in text and f"{result.by_label['round']:.3f}" in text


def test_a_metric_of_the_whole_set_is_estimated(tagger, seed_set, dark):
    evaluator = autoeval.fit(tagger, seed_set[0], tags_of(seed_set[1]), task=WHOLE)
    result = evaluator.estimate(dark[0])
    assert result.value == pytest.approx(true_f1(tagger, *dark).mean(), abs=0.08)
    assert str(result).startswith(f"Estimated macro F1 {result.value:.1%}") and not result.by_label
    with pytest.raises(InputError, match="for classifiers, and the model is a tagger"):
        evaluator.estimate(dark[0], class_prior=[1, 1, 1])
