"""A meta-set's identity: everything that its rows depend on, in a form that can be stored and compared."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from autoeval.core.storage import Arrays, Content, digest
from autoeval.data.images import Images, to_float
from autoeval.metaset.real import RealRows
from autoeval.models.companion import companion_model, initial_weights
from autoeval.models.encoder import weights_record
from autoeval.models.fingerprint import TOLERANCE, responses
from autoeval.models.named import ENCODER, MAIN, Models
from autoeval.models.tensors import without_autocast
from autoeval.representations.base import Representation
from autoeval.representations.streaming import Reducer
from autoeval.shifts.ops import Op
from autoeval.shifts.recipe import Recipe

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
