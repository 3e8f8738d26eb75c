"""Recognises models and meta-sets: by their settings, their weights' hash and their outputs on patterns."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays, Content, digest, prefixed, under
from autoeval.data.images import Images, to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.representation import Representation
from autoeval.metaset.targets import Summariser
from autoeval.models.host import without_autocast
from autoeval.models.model import MAIN, Model, Models, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.models.weights import weights_hash
from autoeval.shifts.ops.op import Op
from autoeval.shifts.recipe import Recipe

_PIXELS_A_SIDE = 16
# Relative to the largest output. It is below retraining's effect.
TOLERANCE = 5e-3
# With the same weights, the outputs need only show that the images are prepared alike. This is above the
# rounding of TF32, and of products in half precision.
_WITH_THE_SAME_WEIGHTS = 5e-2
# A temperature that differs by more than this makes another model, even with the same weights.
_SCALING = 1e-2
_WEIGHTS = "weights"


def take_fingerprint(model: Model, others: Models, count: int) -> Arrays:
    """Returns `count` test patterns with the outputs on them. `others` are named as their outputs will be."""
    patterns = pattern_images(count, model.preprocessing)
    hashes = {name: np.frombuffer(found.encode(), np.uint8) for name, found in _hashes(model, others).items()}
    return {
        "probes": patterns,
        **without_autocast(lambda: _responses(model, others, patterns)),
        **prefixed(_WEIGHTS, hashes),
    }


def _hashes(model: Model, others: Models) -> dict[str, str]:
    return {name: found for name, one in {MAIN: model, **others}.items() if (found := weights_hash(one))}


def pattern_images(count: int, convert: Preprocessing) -> Images:
    """Makes random clouds and blots of every scale and brightness. They owe nothing to the user's images."""
    rng, patterns = np.random.RandomState(0), []
    for number in range(count):
        cells = 2 ** (2 + number % 4)
        coarse = rng.random_sample((1, cells, cells, convert.channels if number % 3 else 1))
        cloud = Preprocessing(*convert.shape)(coarse.astype(np.float32))[0]
        level, sharpness = rng.uniform(0.4, 0.7), rng.choice([1, 2, 8])
        patterns.append(0.5 + sharpness * (cloud - level) + rng.normal(0, 0.02, cloud.shape))
    return np.rint(255 * np.clip(patterns, 0, 1)).astype(np.uint8)


def check_fingerprint(model: Model, others: Models, fingerprint: Arrays) -> None:
    """The outputs may match with or without the autocast of PyTorch that the caller has switched on."""

    stored = {name: value.tobytes().decode() for name, value in under(_WEIGHTS, fingerprint).items()}
    hashes = cache(lambda: _hashes(model, others))  # Reading large weights takes time.

    def differs(name: str, current: np.ndarray) -> bool:
        if not _differ(fingerprint[name], current, TOLERANCE):
            return False
        owner = name if name in others else MAIN
        is_same = owner in stored and stored[owner] == hashes().get(owner)
        return not is_same or _differ(fingerprint[name], current, _WITH_THE_SAME_WEIGHTS)

    def differing() -> list[str]:
        responses = _responses(model, others, fingerprint["probes"])
        return [name for name, current in responses.items() if differs(name, current)]

    if (names := without_autocast(differing)) and differing():
        raise InputError(
            f"This evaluator was fitted for another model: the {names[0]} for its test patterns differ."
        )


def _responses(model: Model, others: Models, patterns: Images) -> Arrays:
    """The keys are stored in files, and appear in messages."""
    outputs = _exact_outputs(model, patterns)
    by_name = {"logits": np.asarray(outputs.logits), "features": np.asarray(outputs.features)}
    if outputs.pixels is not None:
        rows, columns = (np.linspace(0, n - 1, _PIXELS_A_SIDE, dtype=int) for n in outputs.pixels.shape[1:3])
        by_name["pixels' probabilities"] = np.exp(np.asarray(outputs.pixels)[:, rows[:, None], columns])
    return by_name | {
        name: np.asarray(_exact_outputs(other, patterns).logits) for name, other in others.items()
    }


def _exact_outputs(model: Model, patterns: Images) -> Outputs:
    with jax.default_matmul_precision("highest"):
        return outputs_of({MAIN: model.in_float32}, patterns, "the test patterns")


# Increase it when a release makes other rows from the same settings, so that no table mixes the two.
_RELEASE = 5

# Code cannot be compared, so models and representations are identified by their outputs on this many images.
_PATTERNS = 64
# The name of another model's outputs starts with whose they are.
_OF = "'s "

# Relative to the largest value. JAX runs the patterns at full precision, so devices agree well within it.
_TOLERANCE = 1e-4


def identify(
    settings: dict[str, Any],
    data: dict[str, Any],
    models: Models,
    others: Models,
    recipe: Recipe,
    own: Reducer,
) -> Content:
    """Builds a meta-set's identity: exact settings and hashes, and the responses of code to test patterns.

    Its keys appear in messages about what differs. `others` are as in `take_fingerprint`, and `own` has the
    user's representations.
    """
    model = models[MAIN]
    hashes = {
        name: None if array is None else digest("", {"": np.asarray(array)}) for name, array in data.items()
    }
    exact = {
        "release": _RELEASE,
        "recipe": recipe.to_dict(),
        "bfloat16": model.bfloat16,
        "restrict": model.label_space.kept,
        _WEIGHTS: _hashes(model, others),
        "preprocessing": model.preprocessing.to_dict(),
    }

    patterns = pattern_images(_PATTERNS, model.preprocessing)
    outputs = without_autocast(lambda: _responses(model, others, patterns))
    behaviour = {
        f"{name.partition(_OF)[0] if name in others else 'model'}/{name}": output
        for name, output in outputs.items()
    }
    with jax.default_matmul_precision("highest"):
        behaviour |= _op_responses(recipe, to_float(patterns[:4]))
        if own.representations:
            read = models_read_by(own.representations, models)
            answers = without_autocast(lambda: outputs_of(read, patterns, "the test patterns"))
            row = Summariser(own).of_outputs(answers, "the test patterns").row
            behaviour |= {f"representation {name}": value for name, value in row.items()}
    return Content(json.loads(json.dumps(settings | exact | hashes)), behaviour)


def models_read_by(representations: Sequence[Representation], models: Models) -> Models:
    required = {MAIN, *(name for representation in representations for name in representation.requires)}
    return {name: models[name].in_float32 for name in required}


def tolerance_for(models: Models) -> float:
    """How far responses may differ. Other libraries may compute in TF32, which is a GPU's default."""
    return TOLERANCE if any(model.on_host for model in models.values()) else _TOLERANCE


def differences(a: Content, b: Content, tolerance: float) -> list[str]:
    """Names the parts in which two identities differ."""
    # Whether a function's weights can be told apart from all else that it reaches may differ between runs.
    ours, theirs = (each.description.get(_WEIGHTS, {}) for each in (a, b))
    hashed = ours.keys() & theirs.keys()
    exact = [
        name for name, value in a.description.items() if name != _WEIGHTS and value != b.description.get(name)
    ]
    exact += [_WEIGHTS] * any(ours[name] != theirs[name] for name in hashed)

    def tolerance_of(name: str) -> float:
        part, _, output = name.partition("/")
        is_hashed = (output if _OF in output else MAIN) in hashed and not part.startswith("op ")
        return _WITH_THE_SAME_WEIGHTS if is_hashed else tolerance

    behaviour = [
        name
        for name, values in a.arrays.items()
        if name in b.arrays and _differ(values, b.arrays[name], tolerance_of(name))
    ]
    # A part that only one side has, such as a user's op that replaces a built-in one of the same name.
    behaviour += sorted(a.arrays.keys() ^ b.arrays.keys())
    # Other settings give other responses, so those are reported only if everything else is equal.
    return exact or list(dict.fromkeys(name.partition("/")[0] for name in behaviour))


def _differ(a: np.ndarray, b: np.ndarray, tolerance: float) -> bool:
    """Whether two responses differ by more than rounding, which scatters values but does not scale them."""
    if a.shape != b.shape or not np.allclose(a, b, 0, tolerance * np.abs(a).max(), equal_nan=True):
        return True
    a, b = (values[np.isfinite(a)].astype(np.float64) for values in (a, b))
    return tolerance > _SCALING and abs(a @ (b - a)) > _SCALING * (a @ a)


def _op_responses(recipe: Recipe, images: Float[np.ndarray, "n h w c"]) -> Arrays:
    keys, outputs = jax.random.split(jax.random.key(0), len(images)), {}
    for index, step in enumerate(recipe.steps):
        if isinstance(step.op, Op):
            magnitudes = jnp.linspace(step.low, step.high, len(images), dtype=jnp.float32)
            changed = jax.jit(jax.vmap(step.op.apply))(images, magnitudes, keys)
            outputs[f"op {step.op.name}/{index} {step.op.moves_pixels}"] = np.asarray(changed, np.float32)
    return outputs
