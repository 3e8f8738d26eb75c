"""Recognises a model by its outputs on a few probe images."""

import jax
import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import Images
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.encoder import weights_record
from autoeval.models.model import Model
from autoeval.models.named import ENCODER, MAIN, SECOND, Models
from autoeval.models.outputs import Outputs
from autoeval.models.tensors import without_autocast

_PIXELS_A_SIDE = 16
# Relative to the largest output. It is above TF32's rounding, and below retraining's effect.
TOLERANCE = 5e-3


def take_fingerprint(models: Models, count: int) -> Arrays:
    """Returns `count` probe images with the models' outputs on them."""
    probes = probe_images(count, models[MAIN].preprocessing)
    return {"probes": probes, **responses(models, probes)}


def probe_images(count: int, convert: Preprocessing) -> Images:
    """Makes random clouds and blots of every scale and brightness. They owe nothing to the user's images."""
    rng, probes = np.random.RandomState(0), []
    for number in range(count):
        cells = 2 ** (2 + number % 4)
        coarse = rng.random_sample((1, cells, cells, convert.channels if number % 3 else 1))
        cloud = Preprocessing(*convert.shape)(coarse.astype(np.float32))[0]
        level, sharpness = rng.uniform(0.4, 0.7), rng.choice([1, 2, 8])
        probes.append(0.5 + sharpness * (cloud - level) + rng.normal(0, 0.02, cloud.shape))
    return np.rint(255 * np.clip(probes, 0, 1)).astype(np.uint8)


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
