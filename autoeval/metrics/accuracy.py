"""A model's true accuracy."""

import numpy as np

from autoeval.data.images import Images
from autoeval.data.labels import Labels
from autoeval.models.classifier import Classifier


def true_accuracy(classifier: Classifier, images: Images, labels: Labels) -> float:
    expected = classifier.class_indices(labels)
    return float(np.mean(classifier.alone.outputs(images, "the images").logits.argmax(axis=1) == expected))
