"""A model's true accuracy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from autoeval.data.labels import Labels
from autoeval.data.readers import open_images
from autoeval.data.sources import Indices
from autoeval.models.classifier import Classifier, is_finite, require_finite


class Judged(NamedTuple):
    predicted: Int[np.ndarray, " n"]
    labelled: Int[np.ndarray, " n"]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.labelled))


def true_accuracy(classifier: Classifier, images: Any, labels: Labels) -> float:
    return judge(classifier, images, np.arange(len(labels)), labels).accuracy


def judge(classifier: Classifier, images: Any, indices: Indices, labels: Labels) -> Judged:
    """The classes of those of the sorted `indices` that can be read."""
    expected, pairs, failures = classifier.class_indices(labels), [np.zeros((2, 0), int)], 0
    for read, batch in classifier.alone.batches(open_images(images), indices):
        outputs = classifier.alone.run(batch)
        failures += int(np.sum(~is_finite(outputs)[: len(read)]))
        predicted = np.asarray(outputs.logits)[: len(read)].argmax(axis=1)
        pairs.append(np.stack([predicted, expected[np.searchsorted(indices, read)]]))
    require_finite(failures, "the images")
    return Judged(*np.concatenate(pairs, axis=1))
