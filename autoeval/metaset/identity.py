"""Recognises models and meta-sets, by their settings and by their outputs on a few probe images."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, Content, digest
from autoeval.data.images import Images, to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.representation import Representation
from autoeval.metaset.summarise import RealRows
from autoeval.models.host import without_autocast
from autoeval.models.model import ENCODER, MAIN, SECOND, Model, Models
from autoeval.models.outputs import Outputs
from autoeval.opinions.companion import companion_model, initial_weights
from autoeval.opinions.encoder import weights_record
from autoeval.shifts.ops.base import Op
from autoeval.shifts.recipe import Recipe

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


# Code cannot be compared, so models and representations are identified by their outputs on this many images.
PROBES = 64

# Relative to the largest value. JAX runs the probes at full precision, so devices agree well within it.
_TOLERANCE = 1e-4

# Whose each of the `responses` is, if not the main model's.
_OWNERS = {"second model's logits": "second model", "encoder's features": "encoder"}


def identify(
    settings: dict[str, Any],
    data: dict[str, Any],
    models: Models,
    recipe: Recipe,
    user_reducer: Reducer,
    probes: Images,
) -> Content:
    """Builds the identity: exact settings and hashes, and the responses of the code to the probe images.

    Its keys appear in messages about what differs. `user_reducer` has the user's representations.
    """
    exact = {
        **settings,
        "recipe": recipe.to_dict(),
        "bfloat16": models[MAIN].bfloat16,
        "preprocessing": models[MAIN].preprocessing.to_dict(),
        "encoder": weights_record(models[ENCODER]).get("sha256") if ENCODER in models else None,
        **{
            name: None if array is None else digest("", {"": np.asarray(array)})
            for name, array in data.items()
        },
    }
    outputs = responses(models, probes)
    behaviour = {f"{_OWNERS.get(name, 'model')}/{name}": value for name, value in outputs.items()}
    with jax.default_matmul_precision("highest"):
        behaviour |= _op_responses(recipe, to_float(probes[:4]))
        if user_reducer.representations:
            rows = RealRows(models_for_probes(models, user_reducer.representations), user_reducer)
            row = without_autocast(lambda: rows(probes, "the labelled images")).row
            behaviour |= {f"representation {name}": value for name, value in row.items()}
    return Content(json.loads(json.dumps(exact)), behaviour)


def tolerance_for(models: Models) -> float:
    """How far responses may differ. Other libraries may compute in TF32, which is a GPU's default."""
    return TOLERANCE if any(model.on_host for model in models.values()) else _TOLERANCE


def differences(a: Content, b: Content, tolerance: float) -> list[str]:
    """Names the parts in which two identities differ."""
    exact = [
        name for name in a.description | b.description if a.description.get(name) != b.description.get(name)
    ]
    behaviour = [
        name
        for name, values in a.arrays.items()
        if name in b.arrays and _differ(values, b.arrays[name], tolerance)
    ]
    # A part that only one side has, such as a user's op that replaces a built-in one of the same name.
    behaviour += sorted(a.arrays.keys() ^ b.arrays.keys())
    # Other data gives other probe images, so responses are reported only if everything else is equal.
    return exact or list(dict.fromkeys(name.partition("/")[0] for name in behaviour))


def models_for_probes(models: Models, representations: Sequence[Representation]) -> Models:
    """Returns the models that the representations read, with an untrained companion as a stand-in."""
    main = models[MAIN]
    required = {MAIN, *(name for each in representations for name in each.requires)}
    untrained = companion_model(initial_weights(0, main.classes), main.preprocessing)
    return {name: models.get(name, untrained).in_float32 for name in required}


def _differ(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    return a.shape != b.shape or not np.allclose(a, b, 0, tolerance * np.abs(a).max(), equal_nan=True)


def _op_responses(recipe: Recipe, images: Float[np.ndarray, "n h w c"]) -> Arrays:
    keys, outputs = jax.random.split(jax.random.key(0), len(images)), {}
    for index, step in enumerate(recipe.steps):
        if isinstance(step.op, Op):
            magnitudes = jnp.linspace(step.low, step.high, len(images), dtype=jnp.float32)
            changed = jax.jit(jax.vmap(step.op.apply))(images, magnitudes, keys)
            outputs[f"op {step.op.name}/{index} {step.op.moves_pixels}"] = np.asarray(changed, np.float32)
    return outputs
