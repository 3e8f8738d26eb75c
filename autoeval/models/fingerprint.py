"""Recognises a model by its outputs on a few probe images."""

import jax
import numpy as np
from jaxtyping import Int

from autoeval.data.images import Images, to_float
from autoeval.errors import InputError
from autoeval.models.classifier import Classifier
from autoeval.storage import Arrays

_PROBES_OF_EACH_KIND = 4

# A share of the largest output: above the rounding between devices, below the effect of retraining.
_TOLERANCE = 5e-3


def take_fingerprint(classifier: Classifier, images: Images, labels: Int[np.ndarray, " n"]) -> Arrays:
    """The probes are class averages and noisy copies of them, so the file holds no seed image as such."""
    classes = np.unique(labels)[:_PROBES_OF_EACH_KIND]
    averages = np.stack([to_float(images[labels == label][:256]).mean(axis=0) for label in classes])
    noise = np.random.default_rng(0).random(averages.shape, np.float32)
    probes = np.concatenate([averages, (averages + noise) / 2])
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
        if classifier.second is not None:
            second = classifier.second.outputs(probes, "the probe images")
            found["second model's logits"] = np.asarray(second.logits)
    return found
