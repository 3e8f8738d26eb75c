"""The encoder: a general network whose features give a second opinion on photographs."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.arrays import unit_length
from autoeval.core.defaults import is_auto
from autoeval.core.errors import InputError, Notice, report_guess
from autoeval.core.paths import as_path, is_path
from autoeval.core.storage import Arrays, Content, DamagedError, PathLike, prefixed, under
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import class_by_class, sample_order
from autoeval.metaset.representation import Clean, Encoded
from autoeval.methods.builtin import Methods
from autoeval.methods.class_mix import FLOOR
from autoeval.methods.estimator import Estimator
from autoeval.methods.evidence import Answers, calibrate_network
from autoeval.methods.tuning import Tuning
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
from autoeval.models.model import MAIN, Model, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.opinions.dinov2 import (
    Architecture,
    architecture_of,
    dinov2_features,
    dinov2_weights,
    patch_size,
)
from autoeval.opinions.opinion import FitContext, Opinion, has_lead, unreserved
from autoeval.opinions.probe import (
    ENCODER,
    ENCODER_SIGNALS,
    encoder_agreement,
    encoder_signals,
    probe_accuracy,
    probe_logits,
    probe_of,
    without_unknown,
)
from autoeval.shifts.sampler import Sampler, SeedImages

DEFAULT_ENCODER = "facebook/dinov2-small"

# The smallest side at which the features stay good. At 126, a probe carries over to new domains much worse.
_SIDE = 140


@dataclass(frozen=True)
class EncoderWeights:
    """What an evaluator's file records of a pretrained encoder, in the place of its weights."""

    name: str
    sha256: str
    side: int
    revision: str | None
    architecture: dict[str, Any]


# Two cores encode this many images in about half an hour.
_MOST_IMAGES = 50_000
_FEWEST_FOR_A_CLASS = 2
_TRIAL_IMAGES = 256


class Encoder(Opinion):
    """A frozen encoder with a linear probe, which learns the classes from the reserved images."""

    name, title, image_columns = ENCODER, "Encoder", (ENCODER_SIGNALS,)
    learns = True

    def trial(self, model: Model, images: SeedImages, tuning: Tuning) -> float | Notice | None:
        classes = len(np.unique(images.labels))
        if len(images.labels) < 2 * _FEWEST_FOR_A_CLASS * classes:
            return None
        if isinstance(encoder := _default_encoder(model.preprocessing), Notice):
            return encoder
        chosen = sample_order(len(images.labels))[: max(_TRIAL_IMAGES, tuning.probe_images_a_class * classes)]
        features = outputs_of({MAIN: encoder}, images.images, "the labelled images", chosen).logits
        return probe_accuracy(Encoded(np.asarray(features), images.labels[chosen]), model.classes, tuning)

    def open(self, given: Any, context: FitContext) -> Model | Notice | None:
        convert, obstacle = context.model.preprocessing, _why_no_probe(context)
        if given is None:
            return None
        if not is_auto(given):
            if obstacle:
                raise InputError(f"The encoder cannot be used, since {obstacle}.")
            return _remembering(encoder_model(given, convert), context.cache)
        if not context.are_photographs or not context.recipe.companion_images:
            return None
        if context.shifted_images > _MOST_IMAGES:
            obstacle = (
                f"there are over {_MOST_IMAGES:,} shifted images; name it as `encoder` to use it anyway"
            )
        if obstacle:
            return _without_encoder(f"The encoder is not used, since {obstacle}.")
        if isinstance(encoder := _default_encoder(convert), Notice):
            return encoder
        report_guess(
            f"{DEFAULT_ENCODER} gives a second opinion. To override that, give `encoder` or --encoder."
        )
        return _remembering(encoder, context.cache)

    def observe(self, model: Model, sampler: Sampler, clean: Clean, tuning: Tuning) -> Clean:
        """Encodes the reserved images and then the others, up to a limit that all classes share equally."""
        labels = np.asarray(sampler.source.labels)
        most = max(tuning.probe_images, tuning.probe_images_a_class * len(np.unique(labels)))
        in_turns = class_by_class(sampler.reserved, np.asarray(sampler.source.classes))
        reserved = np.unique(sampler.reserved if len(sampler.reserved) <= most else in_turns[:most])
        chosen = np.union1d(reserved, unreserved(sampler)[: most - len(reserved)])
        outputs = outputs_of({MAIN: model}, sampler.images, "the labelled images", chosen)
        encoded = Encoded(np.asarray(outputs.logits)[np.isin(chosen, reserved)], labels[reserved])
        return replace(clean, encoded=encoded, others={**clean.others, self.name: (outputs, labels[chosen])})

    def for_targets(self, clean: Clean) -> Clean:
        outputs, labels = clean.others[self.name]
        return replace(clean, encoded=Encoded(np.asarray(outputs.logits), labels))

    def suffices(self, clean: Clean, tuning: Tuning) -> bool:
        assert clean.encoded is not None
        labels, (_, logits) = clean.encoded.labels, probe_of(clean, tuning)
        # The encoded images need not have the seed set's class mix.
        weights = clean.class_mix[labels] / np.bincount(labels)[labels]
        is_right = (logits + np.log(clean.class_mix + FLOOR)).argmax(axis=1) == labels
        return has_lead(float(np.average(is_right, weights=weights)), clean, tuning)

    def calibrate(self, clean: Clean, tuning: Tuning) -> Arrays:
        assert clean.encoded is not None
        (features, labels), (probe, logits) = clean.encoded, probe_of(clean, tuning)
        # Calibration expects a network that has learned the class mix, which the probe has not.
        log_prior = np.log(np.bincount(labels, minlength=logits.shape[1]) + 1, dtype=np.float32)
        # Features that are only a classifier's scores show no style.
        shown = None if features.shape[1] == logits.shape[1] else features
        state = calibrate_network(Answers(logits + log_prior, shown), labels, tuning)
        return state | prefixed("probe", {"kernel": probe["kernel"], "bias": probe["bias"] + log_prior})

    def methods(self, tuning: Tuning) -> Methods:
        return Methods((encoder_signals(tuning),), (encoder_agreement(tuning),))

    def answers(self, state: Arrays, sample: Outputs) -> Answers:
        features = np.asarray(sample.others[self.name])
        return Answers(probe_logits(under("probe", state), unit_length(features)), features)

    def reach(self, tuning: Tuning) -> float:
        return tuning.readable_style

    def overrule(self, default: Estimator) -> Estimator:
        return without_unknown(default)

    def pack(self, model: Model) -> Content:
        return Content({"weights": _weights_of(model) and asdict(model.original)}, {})

    def unpack(self, content: Content, main: Model, given: Any, path: PathLike) -> Model:
        weights = content.description["weights"]
        if weights and callable(given):
            raise InputError(
                f"{path} was fitted with the encoder {weights['name']}, and not with a function."
            )
        if weights:
            return stored_encoder(EncoderWeights(**weights), given, main.preprocessing)
        if not callable(given):
            raise InputError(
                f"{path} was fitted with an encoder of your own. Pass it again: load(path, encoder=...)."
            )
        return encoder_model(given, main.preprocessing)

    def response(self, model: Model) -> str | None:
        return None if _weights_of(model) else "encoder's features"

    def identity(self, model: Model) -> Any:
        return weights.sha256 if (weights := _weights_of(model)) else True

    def described(self, model: Model) -> str:
        return weights.name if (weights := _weights_of(model)) else "your own"


def _default_encoder(preprocessing: Preprocessing) -> Model | Notice:
    try:
        return encoder_model(DEFAULT_ENCODER, preprocessing)
    except DamagedError:
        raise
    except InputError as error:
        return _without_encoder(f"The encoder is not used. {error}")


def _weights_of(encoder: Model) -> EncoderWeights | None:
    return encoder.original if isinstance(encoder.original, EncoderWeights) else None


def _why_no_probe(context: FitContext) -> str | None:
    share, labels = context.recipe.companion_images, context.images.labels
    classes = len(np.unique(labels))
    if not share:
        return f"the recipe {context.recipe.name} keeps no `companion_images` for its probe to learn from"
    if classes < 2 or share * len(labels) < _FEWEST_FOR_A_CLASS * classes:
        return "there are too few labelled images, or classes, for its probe to learn from"
    return None


def _without_encoder(cause: str) -> Notice:
    return Notice("no_encoder", f"{cause} Estimates on photographs are much less exact without it.")


def _remembering(encoder: Model, cache: dict[Any, Any] | None) -> Model:
    """Returns a model with the same outputs, which encodes an image once for all fits with this `cache`."""
    if cache is None:
        return encoder
    known, weights = dict[bytes, np.ndarray](), _weights_of(encoder)
    key = ENCODER, encoder.preprocessing, weights.sha256 if weights else id(encoder.original)

    def features(_: None, images: Any) -> Float[np.ndarray, "n d"]:
        batch = np.ascontiguousarray(images, np.float32)
        hashes = [hashlib.sha256(image).digest() for image in batch]
        if not all(hashed in known for hashed in hashes):
            known.update(zip(hashes, np.array(encoder.run(batch).logits), strict=True))
        return np.stack([known[hashed] for hashed in hashes])

    shared = Model(
        features,
        None,
        encoder.preprocessing,
        host_reason="its features are shared",
        original=encoder.original,
    )
    return cache.setdefault(key, shared)


def load_encoder(
    name: PathLike = DEFAULT_ENCODER,
    *,
    bfloat16: bool = True,
) -> Callable[[Float[Array, "n h w c"]], Float[Array, "n d"]]:
    """Opens DINOv2 as `fit` uses it, to compute features yourself.

    Args:
        name: Its name on Hugging Face, or a folder with its model.safetensors.
        bfloat16: False multiplies in float32, which gives Transformers' features exactly and is slower.

    Returns:
        A JAX function from N x H x W x C images in [0, 1], of any size, to N x D features.
    """
    if not is_path(name):
        raise InputError(f"The encoder must be a name such as {DEFAULT_ENCODER}, or a folder; got {name!r}.")
    model = _dinov2_model(name, Preprocessing(_SIDE, _SIDE, 3), bfloat16=bfloat16)
    return partial(model.apply, model.params)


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
    given: PathLike,
    preprocessing: Preprocessing,
    earlier: EncoderWeights | None = None,
    bfloat16: bool = True,
) -> Model:
    """An evaluator's `earlier` record takes the place of the configuration."""
    path = locate_weights(given, f"a repository on Hugging Face such as {DEFAULT_ENCODER}")
    stored = read_weights(path)
    if "embeddings.register_tokens" in stored:
        raise InputError(f"{given} has registers. Give a DINOv2 without them, or pass it as a function.")
    if blank := [name for name, weight in stored.items() if name.endswith(".weight") and not weight.any()]:
        raise DamagedError(f"{path} is damaged: {blank[0]} is all zeros. Delete it, and fetch it again.")
    try:
        side = earlier.side if earlier else patch_size(stored) * round(_SIDE / patch_size(stored))
        if earlier:
            architecture = Architecture(**earlier.architecture)
        else:
            files = (read_configuration(given, path, file) for file in (CONFIGURATION, PROCESSOR))
            architecture = architecture_of(stored, *files)._replace(bfloat16=bfloat16)
        weights = dinov2_weights(stored, side, architecture)
    except KeyError as error:
        raise InputError(
            f"{given} is not DINOv2 as Transformers stores it: it lacks {error.args[0]}. Pass any other "
            "encoder as a function from images to features."
        ) from error
    revision = revision_of(given, path)
    name = str(given).partition("@")[0] if revision else str(as_path(given).resolve())
    record = EncoderWeights(name, sha256_of(path), side, revision, architecture._asdict())
    return Model(
        partial(_encode, side, architecture),
        jax.device_put(weights),
        preprocessing,
        original=record,
        work="products",
    )


def _encode(
    side: int, architecture: Architecture, weights: Any, images: Float[Array, "n h w c"]
) -> Float[Array, "n d"]:
    resized = jax.image.resize(images, (len(images), side, side, images.shape[3]), "cubic")
    return dinov2_features(architecture, weights, jnp.broadcast_to(resized, (len(images), side, side, 3)))
