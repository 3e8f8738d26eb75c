"""The encoder: a general network whose features give a second opinion on photographs."""

from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.core.errors import InputError
from autoeval.core.storage import DamagedError, PathLike
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.readers import is_path
from autoeval.models.adapters import as_model
from autoeval.models.hubs import (
    CONFIGURATION,
    PROCESSOR,
    locate_weights,
    read_configuration,
    read_weights,
    revision_of,
    sha256_of,
    with_revision,
)
from autoeval.models.model import Model
from autoeval.opinions.dinov2 import (
    Architecture,
    architecture_of,
    dinov2_features,
    dinov2_weights,
    patch_size,
)

DEFAULT_ENCODER = "facebook/dinov2-small"

# The smallest side at which the features stay good. At 126, a probe carries over to new domains much worse.
_SIDE = 140


@dataclass(frozen=True)
class EncoderWeights:
    """What an evaluator's file records of a pretrained encoder, in the place of its weights."""

    name: str
    sha256: str
    side: int
    revision: str | None = None
    architecture: dict[str, Any] = field(default_factory=dict)


def encoder_model(given: Any, preprocessing: Preprocessing) -> Model:
    """Wraps DINOv2's weights, or a user's function to features. Its `logits` are those features too."""
    if is_path(given):
        return _dinov2_model(given, preprocessing)
    if not callable(given):
        raise InputError(
            f'encoder must be "auto", None, a name such as "{DEFAULT_ENCODER}", a folder or a function from '
            f"images to features; got {given!r}."
        )
    return as_model(given, preprocessing)


def stored_encoder(weights: EncoderWeights, given: PathLike | None, preprocessing: Preprocessing) -> Model:
    """Opens the weights that an evaluator was fitted with, from `given` or else from where they were."""
    try:
        elsewhere = None if str(given) == weights.name else given
        model = _dinov2_model(
            elsewhere or with_revision(weights.name, weights.revision), preprocessing, weights
        )
    except InputError as error:
        raise InputError(
            f"The evaluator needs the encoder {weights.name}. Copy its model.safetensors to a folder, and "
            f"give that folder as --encoder or as in autoeval.load(path, encoder=...). {error}"
        ) from error
    if model.original.sha256 != weights.sha256:
        raise InputError(
            f"The weights in {given or weights.name} are not those that the evaluator was fitted with, which "
            f"came from {weights.name} and have the SHA-256 {weights.sha256}."
        )
    return model


def _dinov2_model(
    given: PathLike, preprocessing: Preprocessing, earlier: EncoderWeights | None = None
) -> Model:
    """An evaluator's `earlier` record takes the place of the configuration."""
    path = locate_weights(given, f"a repository on Hugging Face such as {DEFAULT_ENCODER}")
    stored = read_weights(path)
    if "embeddings.register_tokens" in stored:
        raise InputError(f"{given} has registers. Give a DINOv2 without them, or pass it as a function.")
    if blank := [name for name, each in stored.items() if name.endswith(".weight") and not each.any()]:
        raise DamagedError(f"{path} is damaged: {blank[0]} is all zeros. Delete it, and fetch it again.")
    try:
        side = earlier.side if earlier else patch_size(stored) * round(_SIDE / patch_size(stored))
        weights = dinov2_weights(stored, side)
    except KeyError as error:
        raise InputError(
            f"{given} is not DINOv2 as Transformers stores it: it lacks {error.args[0]}. Pass any other "
            "encoder as a function from images to features."
        ) from error
    if earlier:
        architecture = Architecture(**earlier.architecture)
    else:
        files = (read_configuration(given, path, each) for each in (CONFIGURATION, PROCESSOR))
        architecture = architecture_of(stored, *files)
    revision = revision_of(given, path)
    name = str(given).partition("@")[0] if revision else str(Path(given).resolve())
    record = EncoderWeights(name, sha256_of(path), side, revision, architecture._asdict())
    return Model(
        partial(_encode, side, architecture), jax.device_put(weights), preprocessing, original=record
    )


def _encode(
    side: int, architecture: Architecture, weights: Any, images: Float[Array, "n h w c"]
) -> Float[Array, "n d"]:
    resized = jax.image.resize(images, (len(images), side, side, images.shape[3]), "cubic")
    return dinov2_features(architecture, weights, jnp.broadcast_to(resized, (len(images), side, side, 3)))


def weights_record(encoder: Model) -> dict[str, Any]:
    """Returns an encoder's `EncoderWeights` as JSON values, or an empty dict for a user's function."""
    return asdict(encoder.original) if isinstance(encoder.original, EncoderWeights) else {}
