"""Tells the user how long a fit will take. Nothing else depends on this measurement."""

import logging
import timeit

import jax
import numpy as np

from autoeval.core.errors import report_guess
from autoeval.data.images import Images, to_float
from autoeval.evaluator.settings import Settings
from autoeval.models.model import Model
from autoeval.models.named import Models
from autoeval.tasks.base import Task
from autoeval.tasks.inputs import SeedSet

_LONG_MINUTES = 20

# Compiling and fitting the estimators take about this long, whatever the models.
_OTHER_MINUTES = 1.5

# What the representations take for each logit of each set, on two cores. It matters for thousands of classes.
_SECONDS_A_LOGIT = 4e-7


def state_expected_time(task: Task, models: Models, seed_set: SeedSet, settings: Settings) -> None:
    images, shifted, has_bank = seed_set.images.images, settings.shifted_images, bool(settings.recipe.shifts)
    seconds = sum(_seconds_an_image(model, images) for model in models.values())
    uses_one_device = has_bank or any(model.on_host for model in models.values())
    devices = jax.process_count() if uses_one_device else jax.device_count()
    minutes = _OTHER_MINUTES + seconds * (shifted / devices + len(images)) / 60
    for_classes = _SECONDS_A_LOGIT * settings.sets * settings.set_size * seed_set.model.classes / 60 / devices
    minutes += for_classes
    classes = f" and {seed_set.model.classes:,} classes" if for_classes > _OTHER_MINUTES else ""
    message = f"This may take about {minutes:,.0f} minutes, for {shifted:,} shifted images{classes}."
    if minutes < _LONG_MINUTES or has_bank:
        report_guess(message)
    else:
        logging.getLogger("autoeval").warning(
            f"{message} For a first answer, ask for fewer and smaller sets, such as 100 of "
            f"{min(50, task.set_size // 2)} images."
        )


def _seconds_an_image(model: Model, images: Images) -> float:
    batch = to_float(images[np.arange(model.batch_size) % len(images)])
    # The first call compiles, and one short call alone can be off by a factor of two.
    return min(timeit.repeat(lambda: model.run(batch), number=1, repeat=3)) / len(batch)
