"""The classifiers whose accuracy the benchmark on photographs estimates."""

from enum import StrEnum
from typing import Any

import numpy as np
from jaxtyping import Array, Float

import autoeval
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.readers import ImageSet
from autoeval.metaset.representation import Encoded
from autoeval.methods.paper import unit_length
from autoeval.methods.probe import fit_probe, probe_logits
from autoeval.opinions.encoder import DEFAULT_ENCODER, encoder_model
from experiments.workspace import Workspace

INPUT = Preprocessing(96, 96, 3)


class Classifier(StrEnum):
    """A ResNet-18 with a new head, a fine-tuned one, and a transformer: the encoder itself, with a head.

    The last is a ResNet-18 whose new head lacks some of the classes.
    """

    HEAD = "head"
    FINE_TUNED = "fine-tuned"
    TRANSFORMER = "transformer"
    LACKING = "lacking"


def train_classifier(kind: Classifier, training: ImageSet, seed: int, workspace: Workspace) -> Any:
    labels = np.asarray(training.labels)
    if kind == Classifier.TRANSFORMER:
        return _on_the_encoder(training)
    settings: dict[str, Any] = {
        "seed": seed,
        "size": INPUT.height,
        "fine_tune": kind == Classifier.FINE_TUNED,
    }
    return workspace.model(
        f"resnet18 {settings}",
        {"images": training.images, "labels": np.frombuffer("\n".join(map(str, labels)).encode(), np.uint8)},
        lambda: autoeval.train(training.images, labels, pretrained="resnet18", **settings),
    )


def _on_the_encoder(training: ImageSet) -> Any:
    encoder = encoder_model(DEFAULT_ENCODER, INPUT)
    names, labels = np.unique(np.asarray(training.labels), return_inverse=True)
    features = np.asarray(encoder.outputs(training.images, "the training images").logits)
    head = fit_probe(Encoded(features, labels), len(names))

    def model(images: Float[Array, "n h w c"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
        features = encoder.apply(encoder.params, images)
        return probe_logits(head, unit_length(features)), features

    return model
