"""Estimates where the seed set lacks classes, by chance or by design."""

import numpy as np
import pytest

from autoeval import estimate_from_outputs, fit
from autoeval.methods.missing_classes import missing_mass

CLASSES = 400
LONG_TAIL = 1 / np.arange(10, CLASSES + 10)


def drawn(rng, count, mix, lead=4.5):
    labels = rng.choice(CLASSES, count, p=mix / mix.sum())
    return lead * (rng.normal(size=(count, CLASSES)) + lead * np.eye(CLASSES)[labels]), labels


def estimated(seed_set, logits):
    features = [np.pad(rows, [(0, 0), (0, 1)]) for rows in (seed_set[0], logits)]
    return estimate_from_outputs(seed_set[0], logits, labels=seed_set[1], features=features)


@pytest.mark.parametrize("images", [100, 400, 1600])
def test_the_missing_mass_bounds_the_true_one_closely(images):
    rng, mix = np.random.default_rng(images), LONG_TAIL / LONG_TAIL.sum()
    counts = rng.multinomial(images, mix, 200)
    gaps = np.array([missing_mass(own) - mix[own == 0].sum() for own in counts])
    assert np.mean(gaps >= 0) > 0.85 and gaps.mean() < 2 / np.sqrt(images)


@pytest.mark.parametrize("counts", [[30, 20, 0, 0], [1, 1, 1, 1]])
def test_nothing_is_missing_from_a_chosen_subset_or_from_all_classes(counts):
    assert missing_mass(np.array(counts)) == 0


@pytest.mark.parametrize("images", [150, 600])
def test_a_random_seed_set_of_many_classes_gives_the_accuracy_of_new_images(images):
    rng = np.random.default_rng(images)
    seed_set, (logits, labels) = drawn(rng, images, LONG_TAIL), drawn(rng, 1000, LONG_TAIL)
    assert np.isin(labels, seed_set[1]).mean() < 0.85
    truth = np.mean(logits.argmax(axis=1) == labels)
    assert estimated(seed_set, logits).value == pytest.approx(truth, abs=0.04)


def test_a_collapse_into_one_missing_class_counts_as_wrong():
    rng = np.random.default_rng(0)
    seed_set, (logits, labels) = drawn(rng, 300, LONG_TAIL), drawn(rng, 1000, LONG_TAIL)
    logits[:300, np.setdiff1d(np.arange(CLASSES), seed_set[1])[-1]] = 60
    assert estimated(seed_set, logits).value == pytest.approx(
        np.mean(logits.argmax(axis=1) == labels), abs=0.05
    )


def test_predictions_outside_a_chosen_subset_count_as_wrong():
    rng, subset = np.random.default_rng(0), np.arange(CLASSES) < 10
    seed_set, (logits, _) = drawn(rng, 300, subset * 1.0), drawn(rng, 500, ~subset * 1.0)
    assert estimated(seed_set, logits).value < 0.01


def test_a_slice_may_gather_the_images_of_missing_classes():
    rng = np.random.default_rng(0)
    (logits, labels), images = drawn(rng, 1200, LONG_TAIL), rng.random((1200, 8, 8, 1), np.float32)

    def model(batch):
        rows = np.argmax((batch - 0.5).reshape(len(batch), -1) @ (images - 0.5).reshape(1200, -1).T, axis=1)
        return logits[rows], np.pad(logits[rows], [(0, 0), (0, 1)])

    brief = {"sets": 24, "set_size": 20, "intervals": False, "companion": False, "encoder": None}
    evaluator = fit(model, images[:400], labels[:400], on_host=True, only=["ensemble"], **brief)
    is_missing, right = ~np.isin(labels[400:], labels[:400]), (logits.argmax(axis=1) == labels)[400:]
    result = evaluator.estimate(images[400:], by=np.where(is_missing, "missing", "known"))
    assert result.slices["missing"].value == pytest.approx(right[is_missing].mean(), abs=0.1)
    assert "missing_classes" not in [warning.code for warning in result.warnings]
