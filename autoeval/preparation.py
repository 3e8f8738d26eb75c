"""The first half of `fit`: from checked arguments to a meta-set."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from autoeval.cluster import from_all, from_first
from autoeval.data.images import Images, checked_images
from autoeval.data.labels import checked_labels
from autoeval.data.masks import checked_masks
from autoeval.data.photographs import Backgrounds
from autoeval.data.preprocessing import Aspect
from autoeval.data.readers import as_images
from autoeval.doubts import doubt_seed_accuracy
from autoeval.errors import InputError, Notice, checked_seed, whole_number
from autoeval.estimators.base import Estimator
from autoeval.metaset.companion_choice import choose_companion
from autoeval.metaset.generate import generate_table
from autoeval.metaset.identity import PROBES, differences, identify
from autoeval.metaset.rows import RowMaker
from autoeval.metaset.store import Store, open_store
from autoeval.metaset.table import Table
from autoeval.methods import DEFAULT_METHODS, OPTIONAL, Methods, check_names, joined, own_methods
from autoeval.models.classifier import Classifier, Model, classifier_for
from autoeval.models.fingerprint import take_fingerprint
from autoeval.representations.base import Clean, Representation
from autoeval.representations.streaming import Reducer, fit_reducer
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import Recipe, as_recipe
from autoeval.shifts.sampler import Sampler, SamplerMaker, make_sampler
from autoeval.storage import Arrays, Content, PathLike, prefixed, under

DEFAULT_SETS = 1000
DEFAULT_SET_SIZE = 500
DEFAULT_RECIPE = "wide"
LARGEST_SET = 1_000_000

_MOST_SETS = 100_000
_EXTRA_SCORES = ("invariance", "semi_structured")

# Anchors are unshifted sets among the training rows. Without them, a clean target would be an extrapolation.
# They stay out of the validation sets and the reported meta-set, whose figures they would flatter.
_SETS_FOR_EACH_ANCHOR = 40
_FEWEST_ANCHORS = 4

_log = logging.getLogger("autoeval")


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `fit`. Experiments also choose the `built_in` methods.

    replace_metaset: for a folder that the user did not name, whose meta-set is replaced if it differs.
    """

    model: Model
    images: Any
    labels: Any
    sets: int = DEFAULT_SETS
    set_size: int = DEFAULT_SET_SIZE
    recipe: Recipe | Mapping[str, Any] | PathLike = DEFAULT_RECIPE
    seed: int = 0
    train: Any = None
    backgrounds: Backgrounds = None
    masks: Any = None
    aspect: Aspect | None = None
    companion: bool = True
    second_model: Model | None = None
    extra_scores: Sequence[str] = ()
    representations: Sequence[Representation] = ()
    estimators: Sequence[Estimator] = ()
    metaset: PathLike | None = None
    bfloat16: bool = False
    built_in: Methods = DEFAULT_METHODS
    replace_metaset: bool = False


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


def prepare(request: Request) -> Prepared:
    sets = whole_number("sets", request.sets, VALIDATION_EVERY, _MOST_SETS)
    set_size = whole_number("set_size", request.set_size, 2, LARGEST_SET)
    seed, recipe = checked_seed(request.seed), as_recipe(request.recipe)
    own, optional = own_methods(request.representations, request.estimators), _optional_scores(request)
    check_names(joined([request.built_in, *OPTIONAL.values(), own]))
    images = checked_images(request.images)
    labels = checked_labels(request.labels, len(images))
    classifier = replace(
        classifier_for(request.model, images, request.aspect), bfloat16=bool(request.bfloat16)
    )
    labels, convert = classifier.class_indices(labels), classifier.preprocessing
    masks = None if request.masks is None else checked_masks(request.masks, images, convert)
    given, images = images, convert(images)
    train = None if request.train is None else as_images(request.train, convert, "training images")
    second = _second_classifier(request.second_model, classifier, images)
    sampler_for = partial(
        make_sampler, images=images, labels=labels, masks=masks, backgrounds=request.backgrounds, seed=seed
    )
    sampler = sampler_for(recipe if request.companion else replace(recipe, companion_images=0))

    outputs = classifier.outputs(images, "the labelled images")
    clean = Clean(
        outputs, labels, outputs if train is None else classifier.outputs(train, "the training images")
    )
    notices = _announced(*doubt_seed_accuracy(clean.accuracy, outputs.logits.shape[1]), *sampler.notices)
    classifier = replace(classifier, second=second, views="invariance" in optional)
    fingerprint = take_fingerprint(classifier, images, labels)

    def methods_with(companion: Arrays | None) -> Methods:
        names = [*(["companion_agreement"] if companion else []), *optional]
        return joined([request.built_in, *(OPTIONAL[name] for name in names), own])

    def identity() -> Content:
        versions = {
            each.name: [each.version, each.reduce, each.cap] for each in methods_with(None).representations
        }
        settings = {"seed": seed, "set_size": set_size, "representations": versions}
        data = {
            "labelled images": given,
            "labels": labels,
            "masks": masks,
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
        notices += _announced(Notice(**refusal))
        sampler = sampler_for(replace(recipe, companion_images=0))
    classifier = replace(classifier, companion=under("companion", groundwork.arrays) or None)
    methods = methods_with(classifier.companion)
    states = {
        each.name: under(f"representation/{each.name}", groundwork.arrays) for each in methods.representations
    }
    reducer = Reducer(methods.representations, states)

    anchors = max(_FEWEST_ANCHORS, sets // _SETS_FOR_EACH_ANCHOR)
    table = generate_table(RowMaker(sampler, classifier, reducer, set_size), range(-anchors, sets), store)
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
    )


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


def _second_classifier(model: Model | None, first: Classifier, images: Images) -> Classifier | None:
    if model is None:
        return None
    second = classifier_for(model, images)
    if (
        second.preprocessing.shape != first.preprocessing.shape
        or second.output_shapes.logits.shape != first.output_shapes.logits.shape
    ):
        raise InputError("The second model must take images of the model's size and have the same classes.")
    return second


def _announced(*notices: Notice) -> tuple[Notice, ...]:
    for notice in notices:
        _log.warning(notice.message)
    return notices
