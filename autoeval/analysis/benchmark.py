"""`benchmark`: fits every method for a model, and compares them on public benchmarks' folders."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from autoeval.analysis.compare import Comparison, compare, comparison_of, labelled_targets
from autoeval.core.defaults import with_default
from autoeval.core.errors import InputError, listed, naming, report_guess
from autoeval.core.options import ModelOptions, of_group, with_keywords
from autoeval.core.paths import as_path, is_path
from autoeval.core.storage import PathLike
from autoeval.data.imagenet import IMAGENET_CLASSES, imagenet_synsets
from autoeval.evaluator.config import Options
from autoeval.evaluator.fit import fit
from autoeval.io.benchmarks import Benchmark, is_imagenet_v2, own_name, read_benchmark
from autoeval.io.class_names import parse_classes
from autoeval.io.dataset import Dataset
from autoeval.io.labelled import open_dataset
from autoeval.io.readers import with_images_collected
from autoeval.metaset.representation import checked_name_list
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Model
from autoeval.tasks.classification import CLASSIFICATION, classifier_for
from autoeval.tasks.task import GivenData

# The outputs that an evaluator is restricted to, or None for all.
Kept = tuple[int, ...] | None


@with_keywords(Options, GivenData, ModelOptions)
def benchmark(
    model: Any,
    folders: PathLike | Benchmark | Sequence[PathLike | Benchmark],
    images: Any = None,
    labels: Any = None,
    *,
    methods: Sequence[str] | None = None,
    **options: Any,
) -> Comparison:
    """Measures the default and every published baseline on public benchmarks, for one classifier.

    It reads each folder as `read_benchmark` does, fits on the whole bank of shifts, and calls `compare`.
    ImageNet-R and -A each get a restricted evaluator, from the seed images of their classes. With `restrict`,
    every target does. Targets with the same classes share one fit.

    Args:
        model: The classifier, as in `fit`.
        folders: A benchmark's folder or a result of `read_benchmark`, or a list of them.
        images: The seed set, as in `fit`. For a WILDS data set, by default its in-distribution split.
        labels: Its labels, as in `fit`.
        methods: The names of the estimators to fit and show, in order. By default all, with those of
            `extra_scores`, which take several times as long.
        **options: Any other keywords of `fit`. Each fit gets a subfolder of `metaset`.

    Returns:
        One comparison of all targets. A name that several folders have starts with its folder's. After
            several fits, the validation RMSE is their mean, and the evaluator and meta-set are the first's.
    """
    settings = _for_every_method(methods, options)
    found = [_without(one, [images, options.get("train")]) for one in _read_all(folders)]
    targets, restricted = _named_targets(found)
    if images is None:
        images, labels = _own_seed_set(found, labels)
    settings = with_images_collected(settings)
    given, classes = GivenModel.of(model, options), parse_classes(options.get("classes"))
    seed_set = open_dataset(images, labels, options.get("groups"), given.known_classes(classes))
    whole, _ = classifier_for(given, seed_set, classes)
    if whole.classes == IMAGENET_CLASSES + 1:
        targets = {name: _with_wordnet_ids(target) for name, target in targets.items()}

    comparisons = []
    groups = _by_classes(whole, seed_set, targets, list(targets) if given.restrict else restricted)
    for place, (kept, names) in enumerate(groups.items(), 1):
        report_guess(f"Fit {place} of {len(groups)}, for {listed(names)}.")
        its_model, its_settings = copy(given), dict(settings)
        its_model.restrict = kept is not None
        if kept is not None:  # A part of the labels no longer shows which outputs they name.
            its_settings["classes"] = whole.class_names
        if settings.get("metaset") is not None:
            its_settings["metaset"] = as_path(settings["metaset"]) / (names[0] if kept else "all classes")
        evaluator = fit(its_model, _of_classes(seed_set, whole, kept), **its_settings)
        comparisons.append(compare(evaluator, {name: targets[name] for name in names}, methods=methods))
    return _joined(comparisons, list(targets))


def _for_every_method(methods: Sequence[str] | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keywords of `fit`, checked. The small bank would be unfair to estimators that learn."""
    if options.get("task") not in (None, CLASSIFICATION.name):
        raise InputError("The benchmarks are for classifiers, so `task` can only be classification.")
    if methods is not None and not checked_name_list("methods", methods):
        raise InputError("methods must name at least one estimator.")
    only = with_default(options.get("only"), methods)
    extra = [
        name
        for name, offered in CLASSIFICATION.extra_scores.items()
        if only is None or any(estimator.name in only for estimator in offered.estimators)
    ]
    task = replace(CLASSIFICATION, small_bank=False)
    settings = {"extra_scores": extra, **options, "only": only, "task": task}
    Options(**of_group(Options, settings)).check_for(task)
    return settings


def _read_all(folders: Any) -> list[Benchmark]:
    given = list(folders) if isinstance(folders, list | tuple) else [folders]
    if not given or not all(isinstance(folder, Benchmark) or is_path(folder) for folder in given):
        raise InputError("Give a benchmark's folder or a result of read_benchmark, or a list of them.")
    found = [folder if isinstance(folder, Benchmark) else read_benchmark(folder) for folder in given]
    for one in found:
        report_guess(str(one))
    return found


def _without(found: Benchmark, fitted_on: Sequence[Any]) -> Benchmark:
    """A folder above the benchmarks may hold the seed set or the training images, which are no targets."""
    paths = {as_path(path).resolve() for path in fitted_on if is_path(path)} - {found.folder.resolve()}
    own = [name for name, path in found.targets.items() if is_path(path) and as_path(path).resolve() in paths]
    if not own:
        return found
    if len(own) == len(found.targets):
        raise InputError(f"There is no benchmark in {found.folder}, but only the fit's own {listed(own)}.")
    report_guess(f"Left out of the targets, since the fit has their images: {listed(own)}.")
    return replace(found, targets={name: one for name, one in found.targets.items() if name not in own})


def _with_wordnet_ids(target: Any) -> Any:
    """ImageNet-V2's folders number 1,000 classes, which a model with a background class has one later."""
    if not (is_path(target) and is_imagenet_v2(as_path(target))):
        return target
    opened, ids = open_dataset(target, None, None, None), np.array(list(imagenet_synsets()))
    numbers = opened.labels.astype(int)
    return (opened.source, ids[numbers]) if numbers.max() < IMAGENET_CLASSES else target


def _named_targets(found: Sequence[Benchmark]) -> tuple[dict[str, Any], list[str]]:
    """Returns all targets under distinct names, and the names of the restricted ones."""
    uses = Counter(name for one in found for name in one.targets)
    targets: dict[str, Any] = {}
    restricted = []
    for one in found:
        is_shared = any(uses[name] > 1 for name in one.targets)
        for name, target in one.targets.items():
            if (whole_name := f"{own_name(one.folder)}/{name}" if is_shared else name) in targets:
                raise InputError(
                    f"Two of the folders are named {own_name(one.folder)}. Rename one, or give the folder "
                    "above them."
                )
            targets[whole_name] = target
            restricted += [whole_name] * (name in one.restricted)
    return targets, restricted


def _own_seed_set(found: Sequence[Benchmark], labels: Any) -> tuple[Any, Any]:
    seed_sets = [one.seed_set for one in found if one.seed_set]
    if len(seed_sets) != 1 or labels is not None:
        raise InputError(
            "Give labelled images that the model was not trained on, such as ImageNet's validation set, as "
            "`images` or --labelled. Only a single WILDS data set brings its own."
        )
    return seed_sets[0]


def _by_classes(
    model: Model, seed_set: Dataset, targets: dict[str, Any], restricted: Sequence[str]
) -> dict[Kept, list[str]]:
    """Groups the targets by the evaluator that they need. Labels that do not fit fail before any fit."""
    classes, in_seed_set = model.label_space, set(model.class_indices(seed_set.labels).tolist())
    groups: dict[Kept, list[str]] = defaultdict(list)
    for name, target in labelled_targets(targets).items():
        with naming(name):
            outputs = CLASSIFICATION.open_labelled(model, target).labels
            kept = (
                classes.restricted_to(np.array(classes.known)[outputs]).kept if name in restricted else None
            )
            if lacking := [classes.known[output] for output in kept or () if output not in in_seed_set]:
                raise InputError(f"The labelled images lack some of its classes: {listed(lacking)}.")
        groups[kept].append(name)
    return groups


def _of_classes(seed_set: Dataset, model: Model, kept: Kept) -> Dataset:
    if kept is None:
        return seed_set
    part = seed_set.only(np.isin(model.class_indices(seed_set.labels), kept))
    return replace(part, summary=f"{seed_set.summary} The fit takes {len(part.indices):,} of them.")


def _joined(comparisons: Sequence[Comparison], names: Sequence[str]) -> Comparison:
    """Joins comparisons of one seed on different targets, and puts those in the order of `names`."""
    first, *others = comparisons
    if not others:
        return first
    runs = [comparison._runs[0] for comparison in comparisons]
    run_of = {name: run for run in runs for name in run.truth}
    methods = [name for name in first.rmse if all(name in other.rmse for other in others)]
    evaluators = [{"targets": list(run.truth), **run.provenance} for run in runs]
    joined = replace(
        runs[0],
        truth={name: run_of[name].truth[name] for name in names},
        estimates={name: run_of[name].estimates[name] for name in names},
        validation_rmse={
            name: float(np.mean([run.validation_rmse[name] for run in runs])) for name in methods
        },
        provenance={"seed": runs[0].provenance["seed"], "evaluators": evaluators},
    )
    return comparison_of([joined], methods, first.evaluator)
