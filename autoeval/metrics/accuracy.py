"""A model's true accuracy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.data.images import Indices
from autoeval.data.labels import Labels
from autoeval.io.readers import open_images
from autoeval.models.classifier import Classifier, is_finite, require_finite


class Judged(NamedTuple):
    """`indices` are the images that could be read, and `losses` their cross-entropies."""

    indices: Indices
    predicted: Int[np.ndarray, " n"]
    labelled: Int[np.ndarray, " n"]
    losses: Float[np.ndarray, " n"]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.labelled))


def true_accuracy(classifier: Classifier, images: Any, labels: Labels) -> float:
    return judge(classifier, images, np.arange(len(labels)), labels).accuracy


def judge(classifier: Classifier, images: Any, indices: Indices, labels: Labels) -> Judged:
    """The classes of those of the sorted `indices` that can be read."""
    expected, failures = classifier.class_indices(labels), 0
    parts = [Judged(indices[:0], expected[:0], expected[:0], np.zeros(0))]
    for read, batch in classifier.alone.batches(open_images(images), indices):
        outputs = classifier.alone.run(batch)
        failures += int(np.sum(~is_finite(outputs)[: len(read)]))
        logits, due = np.asarray(outputs.logits, float)[: len(read)], expected[np.searchsorted(indices, read)]
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(read)), due]
        parts.append(Judged(read, logits.argmax(axis=1), due, losses))
    require_finite(failures, "the images")
    return Judged(*map(np.concatenate, zip(*parts, strict=True)))
