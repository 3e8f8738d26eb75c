"""Recognises a model by its outputs on a few probe images."""

import jax
import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import Images, to_float
from autoeval.models.encoder import weights_record
from autoeval.models.model import Model
from autoeval.models.named import ENCODER, MAIN, SECOND, Models
from autoeval.models.outputs import Outputs
from autoeval.models.tensors import without_autocast

_PIXELS_A_SIDE = 16
_MOST_CLASSES = 16
# Relative to the largest output. It is above TF32's rounding, and below retraining's effect.
TOLERANCE = 5e-3


def take_fingerprint(models: Models, images: Images, groups: Int[np.ndarray, " n"], count: int) -> Arrays:
    """Makes `count` probe images, and returns them with the models' outputs on them.

    A probe blends noise with the average images of several `groups`, which are usually the classes. Similar
    models differ most on such images between the classes.
    """
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.unique(groups))[:_MOST_CLASSES]
    averages = np.stack([to_float(images[np.flatnonzero(groups == c)[:256]]).mean(axis=0) for c in chosen])
    blends = np.tensordot(rng.dirichlet(np.full(len(chosen), 4 / len(chosen)), count), averages, 1)
    noisiness = np.linspace(0.1, 0.6, count)[:, None, None, None]
    probes = np.rint(255 * (blends + noisiness * (rng.random(blends.shape) - blends))).astype(np.uint8)
    return {"probes": probes, **responses(models, probes)}


def check_fingerprint(models: Models, fingerprint: Arrays) -> None:
    differing = without_autocast(lambda: _differing(models, fingerprint))
    # Older evaluators took their fingerprint under the caller's autocast.
    if differing and _differing(models, fingerprint):
        raise InputError(
            f"This evaluator was fitted for another model: the {differing[0]} for its probe images differ."
        )


def _differing(models: Models, fingerprint: Arrays) -> list[str]:
    return [
        name
        for name, current in _responses(models, fingerprint["probes"]).items()
        if current.shape != fingerprint[name].shape
        or np.abs(current - fingerprint[name]).max() > TOLERANCE * np.abs(fingerprint[name]).max()
    ]


def responses(models: Models, probes: Images) -> Arrays:
    """Runs the user's models on the probes. The result's keys are stored in files, and appear in messages."""
    return without_autocast(lambda: _responses(models, probes))


def _responses(models: Models, probes: Images) -> Arrays:
    outputs = _exact_outputs(models[MAIN], probes)
    by_name = {"logits": np.asarray(outputs.logits), "features": np.asarray(outputs.features)}
    if outputs.pixels is not None:
        rows, columns = (np.linspace(0, n - 1, _PIXELS_A_SIDE, dtype=int) for n in outputs.pixels.shape[1:3])
        by_name["pixels' probabilities"] = np.exp(np.asarray(outputs.pixels)[:, rows[:, None], columns])
    if SECOND in models:
        by_name["second model's logits"] = np.asarray(_exact_outputs(models[SECOND], probes).logits)
    if ENCODER in models and not weights_record(models[ENCODER]):
        by_name["encoder's features"] = np.asarray(_exact_outputs(models[ENCODER], probes).logits)
    return by_name


def _exact_outputs(model: Model, probes: Images) -> Outputs:
    with jax.default_matmul_precision("highest"):
        return model.in_float32.outputs(probes, "the probe images")
