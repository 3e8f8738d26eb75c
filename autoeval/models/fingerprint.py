"""Recognises a model by its outputs on a few probe images."""

import jax
import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import Images, to_float
from autoeval.models.classifier import Classifier

_PROBES = 32
_PROBES_FOR_A_SEGMENTER = 2
_PIXELS_A_SIDE = 16
_MOST_CLASSES = 16

# A share of the largest output: above the rounding between devices, below the effect of retraining.
_TOLERANCE = 5e-3


def take_fingerprint(classifier: Classifier, images: Images, labels: Int[np.ndarray, " n *pixels"]) -> Arrays:
    """The probes blend class averages and noise: similar models differ most between the classes."""
    rng, count = np.random.default_rng(0), _PROBES
    if labels.ndim > 1:
        labels, count = np.zeros(len(images), int), _PROBES_FOR_A_SEGMENTER
    classes = rng.permutation(np.unique(labels))[:_MOST_CLASSES]
    averages = np.stack([to_float(images[labels == label][:256]).mean(axis=0) for label in classes])
    blends = np.tensordot(rng.dirichlet(np.full(len(classes), 4 / len(classes)), count), averages, 1)
    noisiness = np.linspace(0.1, 0.6, count)[:, None, None, None]
    probes = np.rint(255 * (blends + noisiness * (rng.random(blends.shape) - blends))).astype(np.uint8)
    return {"probes": probes, **responses(classifier, probes)}


def check_fingerprint(classifier: Classifier, fingerprint: Arrays) -> None:
    for name, found in responses(classifier, fingerprint["probes"]).items():
        stored = fingerprint[name]
        if found.shape != stored.shape or np.abs(found - stored).max() > _TOLERANCE * np.abs(stored).max():
            raise InputError(
                f"This evaluator was fitted for another model: the {name} for its probe images differ."
            )


def responses(classifier: Classifier, probes: Images) -> Arrays:
    with jax.default_matmul_precision("highest"):
        outputs = classifier.in_float32.outputs(probes, "the probe images")
        found = {"logits": np.asarray(outputs.logits), "features": np.asarray(outputs.features)}
        if outputs.pixels is not None:
            rows, columns = (
                np.linspace(0, n - 1, _PIXELS_A_SIDE, dtype=int) for n in outputs.pixels.shape[1:3]
            )
            found["pixels' probabilities"] = np.exp(np.asarray(outputs.pixels)[:, rows[:, None], columns])
        if classifier.second is not None:
            second = classifier.second.outputs(probes, "the probe images")
            found["second model's logits"] = np.asarray(second.logits)
    return found
