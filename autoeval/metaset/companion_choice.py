"""Decides whether a companion is worth the seed images that it takes from the sample sets."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.companion import companion_model
from autoeval.representations.base import Clean, Encoded
from autoeval.representations.features import unit_length
from autoeval.representations.probe import fit_probe, probe_logits
from autoeval.shifts.sampler import Sampler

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
