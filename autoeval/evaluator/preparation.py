"""The first half of `fit`: from checked arguments to a meta-set."""

import logging
import timeit
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from autoeval.core.cluster import from_all, from_first
from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, Notice, announced, checked_seed, whole_number
from autoeval.core.storage import Arrays, Content, prefixed, under
from autoeval.data.images import Images, to_float
from autoeval.data.labels import background_of
from autoeval.data.subjects import effective_count
from autoeval.estimators.builtin import DEFAULT
from autoeval.evaluator.overlap import SEED, TRAINING, Trace, doubt_overlap, trace_of
from autoeval.io.masks.annotated import images_in
from autoeval.io.readers import ImageSet, in_memory, open_images
from autoeval.io.subject_files import read_subjects
from autoeval.metaset.companion_choice import choose_companion
from autoeval.metaset.generate import generate_table
from autoeval.metaset.host_rows import row_maker
from autoeval.metaset.identity import PROBES, differences, identify
from autoeval.metaset.store import Store, open_store, stored_versions
from autoeval.metaset.table import Table
from autoeval.models.adapters import HostModel
from autoeval.models.classifier import Classifier
from autoeval.models.fingerprint import take_fingerprint
from autoeval.models.inspection import classifier_for
from autoeval.representations.base import Clean
from autoeval.representations.streaming import Reducer, fit_reducer
from autoeval.shifts.plan import VALIDATION_EVERY, is_validation
from autoeval.shifts.pools import parts_needed
from autoeval.shifts.recipe import as_recipe
from autoeval.shifts.sampler import Sampler, SamplerMaker, make_sampler
from autoeval.tasks.classification.label_rules import doubt_rules
from autoeval.tasks.measures import measure_for
from autoeval.tasks.methods import (
    OPTIONAL,
    Methods,
    check_names,
    joined,
    own_methods,
    with_versions,
)
from autoeval.tasks.request import Request

LARGEST_SET = 1_000_000

_MOST_SETS = 100_000
_EXTRA_SCORES = ("invariance", "semi_structured")

# Anchors are unshifted sets among the training rows. Without them, a clean target would be an extrapolation.
# They stay out of the validation sets and the reported meta-set, whose figures they would flatter.
_SETS_FOR_EACH_ANCHOR = 40
_FEWEST_ANCHORS = 4

# The check of the label rules gets one image for this many in the sample sets.
_IMAGES_FOR_EACH_CHECKED = 30

_LONG_SECONDS = 600

_log = logging.getLogger("autoeval")


@dataclass(frozen=True, eq=False)
class Prepared:
    """`table` has the anchors and all columns. `sampler_for` draws on the same images by another recipe."""

    classifier: Classifier
    fingerprint: Arrays
    clean: Clean
    methods: Methods
    reducer: Reducer
    sampler: Sampler
    sampler_for: SamplerMaker
    table: Table
    seed: int
    set_size: int
    notices: tuple[Notice, ...]
    resumed: bool
    pictures: bool
    traces: dict[str, Trace]
    seed_subjects: float


def prepare(request: Request) -> Prepared:
    measure = measure_for(request)
    sets = whole_number("sets", given_or(request.sets, measure.sets), VALIDATION_EVERY, _MOST_SETS)
    set_size = whole_number("set_size", given_or(request.set_size, measure.set_size), 2, LARGEST_SET)
    seed, built_in = checked_seed(request.seed), request.built_in or measure.methods
    recipe = as_recipe(given_or(request.recipe, measure.recipe), request.rules)
    recipe = replace(recipe, balanced=recipe.balanced or request.balanced)
    own, optional = own_methods(request.representations, request.estimators), _optional_scores(request)
    check_names(joined([built_in, *OPTIONAL.values(), own]))
    seed_set = measure.read(request)
    classifier, images, labels, masks = seed_set.classifier, seed_set.images, seed_set.labels, seed_set.masks
    if request.bfloat16:
        if isinstance(classifier.model, HostModel):
            raise InputError("bfloat16 works on JAX models only. Set another model's precision inside it.")
        classifier = replace(classifier, bfloat16=True)
    notices, traces = (
        announced(*seed_set.notices),
        {SEED: trace_of(seed_set.given, seed_set.subjects, classifier.preprocessing)},
    )
    train = None
    if request.train is not None:
        training_set, trace = _read_training_set(request, classifier)
        overlaps = doubt_overlap(traces[SEED], "labelled images", {TRAINING: trace})
        train, traces[TRAINING] = training_set.images, trace
        notices += announced(*training_set.notices, *overlaps)
    elif request.train_groups is not None:
        raise InputError(
            "The training images' subjects are given, but not the images, as `train` or --train."
        )
    second = _second_classifier(request.second_model, classifier, images)
    units = seed_set.subjects.units if seed_set.subjects else None
    sampler_for = partial(
        make_sampler,
        images=images,
        labels=labels,
        masks=masks,
        backgrounds=request.backgrounds,
        seed=seed,
        units=units,
        indices_of=classifier.class_indices,
        background=background_of(classifier.class_names or ()),
    )
    sampler = sampler_for(recipe if request.companion else replace(recipe, companion_images=0))

    clean = measure.clean(classifier, images, labels, train, recipe.balanced)
    notices += announced(
        *measure.doubt(clean, classifier.class_names, seed_set.names_assumed), *sampler.notices
    )
    _warn_if_long(classifier, images, sets * set_size)
    classifier = replace(classifier, second=second, views="invariance" in optional)
    fingerprint = take_fingerprint(classifier, images, labels)

    if request.metaset is not None and not request.replace_metaset:
        built_in = with_versions(built_in, stored_versions(Path(request.metaset)))

    def methods_with(companion: Arrays | None) -> Methods:
        names = [*(["companion_agreement"] if companion else []), *optional]
        return joined([built_in, *(OPTIONAL[name] for name in names), own])

    def identity() -> Content:
        versions = {
            each.name: [each.version, each.reduce, each.cap] for each in methods_with(None).representations
        }
        settings = {"seed": seed, "set_size": set_size, "representations": versions}
        data = {
            "labelled images": seed_set.given,
            "labels": labels,
            "masks": masks,
            "subjects": units if parts_needed(recipe) > 1 else None,
            "training images": train,
            "backgrounds": sampler.source.photographs,
        }
        own_reducer = fit_reducer(own.representations, clean)
        return identify(settings, data, classifier, sampler.recipe, own_reducer, images[:PROBES])

    def lay_groundwork() -> Content:
        companion, refusal = choose_companion(sampler, clean, set_size)
        arrays = prefixed("companion", companion or {})
        for name, state in fit_reducer(methods_with(companion).representations, clean).states.items():
            arrays |= prefixed(f"representation/{name}", state)
        used = replace(recipe, companion_images=0) if refusal else sampler.recipe
        settings = {"recipe": used.to_dict(), "seed": seed, "set_size": set_size}
        return Content({"refusal": refusal and asdict(refusal), "settings": settings}, arrays)

    store, groundwork = _shared_groundwork(request, identity, lay_groundwork)
    if refusal := groundwork.description["refusal"]:
        notices += announced(Notice(**refusal))
        sampler = sampler_for(replace(recipe, companion_images=0))
    if DEFAULT in built_in.estimators:
        notices += announced(
            *doubt_rules(sampler, seed_set.classifier, sets * set_size // _IMAGES_FOR_EACH_CHECKED)
        )
    classifier = replace(classifier, companion=under("companion", groundwork.arrays) or None)
    methods = methods_with(classifier.companion)
    states = {
        each.name: under(f"representation/{each.name}", groundwork.arrays) for each in methods.representations
    }
    reducer = Reducer(methods.representations, states)

    make_rows = row_maker(sampler, classifier, reducer, set_size)
    table = generate_table(make_rows, set_numbers(sets, request.validation_sets).tolist(), store)
    resumed = store is not None and store.resumed
    return Prepared(
        classifier,
        fingerprint,
        clean,
        methods,
        reducer,
        sampler,
        sampler_for,
        table,
        seed,
        set_size,
        notices,
        resumed,
        bool(request.pictures),
        traces,
        len(labels) if units is None else effective_count(units),
    )


def set_numbers(sets: int, validation_sets: int | None = None) -> Int[np.ndarray, " numbers"]:
    """The anchors, the first training sets and the first validation sets, sorted."""
    held_out = sets // VALIDATION_EVERY if validation_sets is None else validation_sets
    numbers = np.arange(sets * VALIDATION_EVERY)
    validation = np.asarray(is_validation(numbers))
    anchors = np.arange(-max(_FEWEST_ANCHORS, sets // _SETS_FOR_EACH_ANCHOR), 0)
    return np.sort(
        np.concatenate([anchors, numbers[~validation][: sets - held_out], numbers[validation][:held_out]])
    )


def _read_training_set(request: Request, classifier: Classifier) -> tuple[ImageSet, Trace]:
    given = images_in(request.train) if classifier.metric == "dice" else request.train
    source, convert = open_images(given, "training images"), classifier.preprocessing
    subjects = read_subjects(request.train, source, request.train_groups)
    read = in_memory(request.train, source, np.arange(len(source)), None, convert)
    return read, trace_of(read.images, subjects, convert)


def _shared_groundwork(
    request: Request, identity: Callable[[], Content], lay: Callable[[], Content]
) -> tuple[Store | None, Content]:
    """The companion and the representations' states are made once, for all processes and all restarts.

    Made twice, they could differ by more than rounding: training on a GPU does not repeat exactly.
    """
    if request.metaset is None and jax.process_count() == 1:
        return None, lay()
    first, *others = from_all(identity)
    for index, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise InputError(f"Process {index} differs from process 0 in: {', '.join(changed)}.")
    if request.metaset is None:
        return None, from_first(lay)
    return open_store(Path(request.metaset), first, lay, request.replace_metaset)


def _optional_scores(request: Request) -> list[str]:
    extra = request.extra_scores
    if not isinstance(extra, Sequence) or not all(name in _EXTRA_SCORES for name in extra):
        raise InputError(f"extra_scores must be a list of names from {list(_EXTRA_SCORES)}; got {extra!r}.")
    return [*([] if request.second_model is None else ["agreement"]), *dict.fromkeys(extra)]


def _second_classifier(model: Any, first: Classifier, images: Images) -> Classifier | None:
    if model is None:
        return None
    second = classifier_for(model, images)
    if (
        second.preprocessing.shape != first.preprocessing.shape
        or second.output_shapes.logits.shape != first.output_shapes.logits.shape
    ):
        raise InputError("The second model must take images of the model's size and have the same classes.")
    return second


def _warn_if_long(classifier: Classifier, images: Images, count: int) -> None:
    batch = to_float(images[np.arange(classifier.batch_size) % len(images)])
    # One short call alone can be off by a factor of two.
    fastest = min(timeit.repeat(lambda: classifier.run(batch), number=1, repeat=3))
    seconds = fastest * count / len(batch) / jax.device_count()
    if seconds > _LONG_SECONDS:
        fewer = "200 of 100" if classifier.metric == "accuracy" else "200 of 4"
        _log.warning(
            f"The model alone needs about {seconds / 60:,.0f} minutes for the {count:,} images of the sample "
            f"sets. For a first answer, ask for fewer and smaller sets, such as {fewer} images."
        )
