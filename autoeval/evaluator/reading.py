"""The first steps of `fit`: reading the labelled images and the training images, and gathering the models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autoeval.core.errors import InputError, Notice, logged
from autoeval.evaluator.method_choice import MethodChoice
from autoeval.evaluator.overlap import (
    SEED,
    TRAINING,
    OverlapKeys,
    check_overlap,
    overlap_keys_of,
    sample_signatures,
)
from autoeval.io.large_sets import hold_images
from autoeval.io.readers import ImageSet
from autoeval.io.sources import ArrayImages
from autoeval.io.subject_files import read_subjects
from autoeval.models.adapters import NEEDS_A_FUNCTION
from autoeval.models.inspection import GivenModel
from autoeval.models.logits import ClassScores
from autoeval.models.model import Model
from autoeval.models.named import ENCODER, MAIN, SECOND, VIEWS, Models, batched_together
from autoeval.models.pytorch import is_bare, is_torch_model
from autoeval.models.views import on_views
from autoeval.tasks.base import Task
from autoeval.tasks.inputs import GivenData, SeedSet


@dataclass(frozen=True, eq=False)
class Sources:
    """The unshifted data, and the keys by which an estimate recognises it in a target."""

    seed_set: SeedSet
    train: ImageSet | None
    overlap_keys: dict[str, OverlapKeys]
    notices: tuple[Notice, ...]


def read_sources(
    task: Task, model: GivenModel, labelled: GivenData, train: Any = None, train_groups: Any = None
) -> Sources:
    task.refuse_other_options(
        ignore=labelled.ignore is not None, output_layout=model.output_layout is not None
    )
    if train is None and train_groups is not None:
        raise InputError(
            "The training images' subjects are given, but not the images, as `train` or --train."
        )
    seed_set = task.read_seed_set(model, labelled)
    notices, convert = logged(*seed_set.as_read.notices), seed_set.model.preprocessing
    signatures = sample_signatures(seed_set.as_read.images, convert)
    overlap_keys = {SEED: overlap_keys_of(signatures, seed_set.subjects)}
    if train is None:
        return Sources(seed_set, None, overlap_keys, notices)

    source = task.open_images(train, "training images")
    subjects = read_subjects(train, source, train_groups)
    read = hold_images(train, source, np.arange(len(source)), None, convert)
    training = {TRAINING: overlap_keys_of(sample_signatures(read.images, convert), subjects)}
    notices += logged(
        *read.notices, *check_overlap(signatures, seed_set.subjects, "labelled images", training)
    )
    return Sources(seed_set, read, overlap_keys | training, notices)


def gather_models(
    choice: MethodChoice,
    given: GivenModel,
    seed_set: SeedSet,
    second_model: Any = None,
    encoder: Model | None = None,
) -> Models:
    """Collects the evaluator's models by name, except for the companion, which is trained later."""
    choice.task.refuse_other_options(second_model=second_model is not None)
    main, images = seed_set.model, seed_set.images.images
    models = {MAIN: main, **({ENCODER: encoder} if encoder else {})}
    if second_model is not None:
        if is_bare(second_model):
            raise InputError(NEEDS_A_FUNCTION)  # `mean` and `std` are the main model's.
        second = GivenModel(second_model, on_host=given.on_host or None)
        convert = second.preprocessing_for(ArrayImages(main.preprocessing.model_input(images[:1])))
        if is_torch_model(second_model) and convert.input_shape == main.preprocessing.input_shape:
            convert = main.preprocessing
        models[SECOND] = second.checked_on(images, convert, ClassScores())
        if convert.shape != main.preprocessing.shape or models[SECOND].classes != main.classes:
            raise InputError(
                "The second model must take images of the model's size and have the same classes."
            )
    if VIEWS in choice.required_models:
        models[VIEWS] = on_views(main)
    return batched_together(models, main.batching)
