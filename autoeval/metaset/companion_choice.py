"""Decides whether a companion is worth the seed images that it takes from the sample sets."""

import numpy as np

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.companion import companion_model
from autoeval.models.companion_training import train_companion
from autoeval.representations.base import Clean
from autoeval.shifts.sampler import Sampler

_FEWEST_IMAGES_FOR_A_CLASS = 10
_MOST_TEST_IMAGES = 1000

# The companion trains on as many images as this many sets have. The number is fixed, so that asking for more
# sets does not change the rows of the first ones.
_TRAINING_SETS = 500

# The companion must reach this share of the model's lead over always guessing the commonest class.
_SMALLEST_LEAD = 0.5


def choose_companion(sampler: Sampler, clean: Clean, set_size: int) -> tuple[Arrays | None, Notice | None]:
    """Trains the companion if the recipe asks for one. Returns its weights, or a warning if it fails."""
    if not sampler.recipe.companion_images:
        return None, None
    if len(sampler.reserved) < _FEWEST_IMAGES_FOR_A_CLASS * np.count_nonzero(clean.class_mix):
        return None, _refusal("There are too few labelled images for each class to train a companion network")
    weights = train_companion(sampler, len(clean.class_mix), _TRAINING_SETS * set_size)

    unseen = np.asarray(sampler.source.order)[: -len(sampler.reserved)][:_MOST_TEST_IMAGES]
    images = np.asarray(sampler.source.images)[unseen]
    companion = companion_model(weights, Preprocessing(*images.shape[1:]))
    accuracy = np.mean(companion.outputs(images, "the images").logits.argmax(axis=1) == clean.labels[unseen])
    guessing = clean.class_mix.max()
    if accuracy - guessing < _SMALLEST_LEAD * max(clean.accuracy - guessing, 0):
        return None, _refusal(
            f"The companion network reached only {accuracy:.0%} on the labelled images, and is not used"
        )
    return weights, None


def _refusal(cause: str) -> Notice:
    return Notice("no_companion", f"{cause}. Estimates rest on the model's own outputs, and are less exact.")
