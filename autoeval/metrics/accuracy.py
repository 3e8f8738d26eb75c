"""A model's true accuracy."""

from typing import Any

import numpy as np

from autoeval.data.labels import Labels
from autoeval.data.readers import open_images
from autoeval.data.sources import Indices
from autoeval.models.classifier import Classifier, is_finite, require_finite


def true_accuracy(classifier: Classifier, images: Any, labels: Labels) -> float:
    return float(np.mean(hits_of(classifier, images, np.arange(len(labels)), labels)))


def hits_of(classifier: Classifier, images: Any, indices: Indices, labels: Labels) -> np.ndarray:
    """Whether each of the sorted `indices` that can be read is classified as labelled."""
    expected, hits, failures = classifier.class_indices(labels), [], 0
    for read, batch in classifier.alone.batches(open_images(images), indices):
        outputs = classifier.alone.run(batch)
        failures += int(np.sum(~is_finite(outputs)[: len(read)]))
        hits.append(outputs.logits[: len(read)].argmax(axis=1) == expected[np.searchsorted(indices, read)])
    require_finite(failures, "the images")
    return np.concatenate([np.zeros(0, bool), *hits])
