"""Decides whether a fit uses an encoder, and opens it."""

from typing import Any

import numpy as np

from autoeval.core.defaults import AUTO, is_photograph
from autoeval.core.errors import InputError, Notice, logged, report_guess
from autoeval.core.storage import DamagedError
from autoeval.evaluator.settings import Settings
from autoeval.models.encoder import DEFAULT_ENCODER, encoder_model
from autoeval.models.model import Model
from autoeval.representations.encoder_signals import ENCODER_SIGNALS
from autoeval.tasks.base import Task
from autoeval.tasks.inputs import SeedSet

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
