"""Decides which second opinions a fit has, and shares their work among the fits of several models."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import AUTO, is_photograph
from autoeval.core.errors import InputError, Notice, logged, report_guess
from autoeval.core.storage import Arrays, DamagedError
from autoeval.data.preprocessing import Preprocessing
from autoeval.evaluator.config import Settings
from autoeval.metaset.representation import Clean, Encoded
from autoeval.methods.paper import unit_length
from autoeval.methods.probe import ENCODER_SIGNALS, fit_probe, probe_logits
from autoeval.models.model import Model
from autoeval.opinions.companion import companion_model, train_companion
from autoeval.opinions.encoder import DEFAULT_ENCODER, encoder_model
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.task import SeedSet, Task

# Two cores encode this many images in about half an hour.
_MOST_IMAGES = 50_000

_FEWEST_FOR_A_CLASS = 2


def choose_encoder(
    wanted: Any, task: Task, seed_set: SeedSet, settings: Settings, stored: dict[str, Any]
) -> tuple[Model | None, tuple[Notice, ...]]:
    """Returns the encoder, or None and perhaps a warning. `stored` describes a meta-set that is continued."""
    is_auto, convert = isinstance(wanted, str) and wanted == AUTO, seed_set.model.preprocessing
    task.refuse_other_options(encoder=wanted is not None and not is_auto)
    if wanted is None or "encoder" not in task.options:
        return None, ()
    obstacle = _why_no_probe(seed_set, settings)
    if not is_auto:
        if obstacle:
            raise InputError(f"The encoder cannot be used, since {obstacle}.")
        return encoder_model(wanted, convert), ()

    continued_without = stored and ENCODER_SIGNALS.name not in stored["representations"]
    is_small = not is_photograph(convert.height, convert.width)
    if is_small or continued_without or not settings.recipe.companion_images:
        return None, ()
    if settings.shifted_images > _MOST_IMAGES and not stored:
        obstacle = f"there are over {_MOST_IMAGES:,} shifted images; name it as `encoder` to use it anyway"
    if obstacle:
        return None, _without_encoder(f"The encoder is not used, since {obstacle}.")
    try:
        encoder = encoder_model(DEFAULT_ENCODER, convert)
    except DamagedError:
        raise
    except InputError as error:
        return None, _without_encoder(f"The encoder is not used. {error}")
    report_guess(f"{DEFAULT_ENCODER} gives a second opinion. To override that, give `encoder` or --encoder.")
    return encoder, ()


def _why_no_probe(seed_set: SeedSet, settings: Settings) -> str | None:
    share, labels = settings.recipe.companion_images, seed_set.images.labels
    classes = len(np.unique(labels))
    if not share:
        return f"the recipe {settings.recipe.name} keeps no `companion_images` for its probe to learn from"
    if classes < 2 or share * len(labels) < _FEWEST_FOR_A_CLASS * classes:
        return "there are too few labelled images, or classes, for its probe to learn from"
    return None


def _without_encoder(cause: str) -> tuple[Notice, ...]:
    return logged(Notice("no_encoder", f"{cause} Estimates on photographs are much less exact without it."))


_FEWEST_IMAGES_FOR_A_CLASS = 10
_MOST_TEST_IMAGES = 1000

# The companion trains on as many images as this many sets have. The number is fixed, so that asking for more
# sets does not change the rows of the first ones.
_TRAINING_SETS = 500

# The companion must reach this share of the model's lead over always guessing the commonest class.
_SMALLEST_LEAD = 0.5

# Takes the sampler, the number of classes and the number of images to train on. Returns the weights.
CompanionTraining = Callable[[Sampler, int, int], Arrays]


def choose_companion(
    sampler: Sampler, clean: Clean, set_size: int, train: CompanionTraining
) -> tuple[Arrays | None, Notice | None]:
    """Trains the companion if the recipe asks for one. Returns its weights, or a warning if it fails."""
    if not sampler.recipe.companion_images:
        return None, None
    if len(sampler.reserved) < _FEWEST_IMAGES_FOR_A_CLASS * np.count_nonzero(clean.class_mix):
        return None, _refusal(
            "There are too few labelled images for each class to train a companion network", clean
        )
    weights = train(sampler, len(clean.class_mix), _TRAINING_SETS * set_size)

    unseen = np.asarray(sampler.source.order)[: -len(sampler.reserved)][:_MOST_TEST_IMAGES]
    companion = companion_model(weights, Preprocessing(*sampler.images.shape[1:]))
    predicted = companion.outputs(sampler.images, "the images", rows=unseen).logits.argmax(axis=1)
    accuracy = np.mean(predicted == np.asarray(sampler.source.labels)[unseen])
    if not _has_lead(accuracy, clean):
        return None, _refusal(
            f"The companion network reached only {accuracy:.0%} on the labelled images, and is not used",
            clean,
        )
    return weights, None


def probe_suffices(clean: Clean) -> bool:
    """Whether a probe on half of the encoded images is as good on the others as a companion must be."""
    if clean.encoded is None:
        return False
    features, labels = clean.encoded
    order, classes = labels.argsort(kind="stable"), len(clean.class_mix)
    learned, tried = order[::2], order[1::2]
    if not len(tried):
        return False
    probe = fit_probe(Encoded(features[learned], labels[learned]), classes)
    logits = probe_logits(probe, unit_length(jnp.asarray(features[tried])))
    is_right = np.asarray(logits).argmax(axis=1) == labels[tried]
    # The encoded images need not have the seed set's class mix.
    weights = clean.class_mix[labels[tried]] / np.bincount(labels[tried])[labels[tried]]
    return _has_lead(float(np.average(is_right, weights=weights)), clean)


def _has_lead(accuracy: float, clean: Clean) -> bool:
    guessing = clean.class_mix.max()
    return bool(accuracy - guessing >= _SMALLEST_LEAD * max(clean.accuracy - guessing, 0))


def _refusal(cause: str, clean: Clean) -> Notice:
    basis = "the model's own outputs" if clean.encoded is None else "an encoder that is weak on these classes"
    return Notice("no_companion", f"{cause}. Estimates rest on {basis}, and are less exact.")


@dataclass(eq=False)
class SharedWork:
    """For fits that differ only in their model. Models that take images in the same format share."""

    _encoders: dict[Preprocessing, Model] = field(default_factory=dict)
    _companions: dict[Any, Arrays] = field(default_factory=dict)

    def encoder(self, encoder: Model) -> Model:
        """Returns a model with the same outputs, which encodes an image only once for all fits."""
        if encoder.preprocessing not in self._encoders:
            features = RememberedRows(lambda images: encoder.run(images).logits)
            self._encoders[encoder.preprocessing] = Model(
                lambda _, images: features(images),
                None,
                encoder.preprocessing,
                host_reason="its features are shared",
                original=encoder.original,
            )
        return self._encoders[encoder.preprocessing]

    def companion_training(self, seed_set: SeedSet) -> CompanionTraining:
        def train(sampler: Sampler, classes: int, images: int) -> Arrays:
            # Models may number their classes differently.
            key = seed_set.model.preprocessing, seed_set.images.labels.tobytes(), classes
            if key not in self._companions:
                self._companions[key] = train_companion(sampler, classes, images)
            return self._companions[key]

        return train


class RememberedRows:
    """Wraps a function from images to a row for each. A batch of known images costs nothing."""

    def __init__(self, function: Callable[[Float[np.ndarray, "n h w c"]], Any]) -> None:
        self._function, self.rows = function, dict[bytes, np.ndarray]()

    def __call__(self, images: Any) -> Float[np.ndarray, "n d"]:
        batch = np.ascontiguousarray(images, np.float32)
        keys = [hashlib.sha256(image).digest() for image in batch]
        if not all(key in self.rows for key in keys):
            self.rows.update(zip(keys, np.array(self._function(batch)), strict=True))
        return np.stack([self.rows[key] for key in keys])
