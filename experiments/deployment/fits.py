"""The fits of the experiment, each with its models' outputs on fresh clean images and on other domains."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from autoeval import Recipe
from autoeval.core.defaults import AUTO, PHOTOGRAPH_RECIPE
from autoeval.data.images import Images, Indices
from autoeval.data.sampling import sample_order
from autoeval.evaluator.fit import Generated
from autoeval.io.readers import ImageSet
from autoeval.models.model import outputs_of
from autoeval.models.outputs import Outputs
from experiments.benchmark.collection import FEWEST_FOR_A_SOURCE, Collection, split_source
from experiments.benchmark.domains import Domain
from experiments.benchmark.photo_models import Classifier, train_classifier
from experiments.digit_data import INPUT, DigitSource
from experiments.request import Request
from experiments.workspace import Workspace

DIGITS = "digits"


@dataclass(frozen=True)
class Sizes:
    """`sets` and `shifts` replace the defaults of `fit`. `draws` counts days, and draws of labels."""

    digit_seeds: tuple[int, ...]
    photo_seeds: tuple[int, ...]
    epochs: int
    sets: int | None
    shifts: int | None
    draws: int


class Labelled(NamedTuple):
    """The models' outputs on some images. The labels only score."""

    outputs: Outputs
    labels: Indices

    def take(self, rows: Indices) -> "Labelled":
        return jax.tree.map(itemgetter(rows), self)

    @property
    def predicted(self) -> Indices:
        return np.asarray(self.outputs.logits).argmax(axis=1)

    @property
    def hits(self) -> np.ndarray:
        return self.predicted == self.labels


class Fit(NamedTuple):
    """`fresh` images are of the seed set's domain, but played no part in the training or in the fit."""

    generated: Generated
    fresh_images: Images
    fresh: Labelled
    targets: dict[str, Labelled]


class PlannedFit(NamedTuple):
    collection: str
    source: str
    seed: int
    run: Callable[[], Fit]


def digit_fits(
    source: DigitSource, domains: dict[str, Domain], sizes: Sizes, workspace: Workspace
) -> Iterator[PlannedFit]:
    def run(seed: int) -> Fit:
        labels = np.asarray(source.seed.labels)
        fresh, seed_set = split_source(ImageSet(INPUT(source.seed.images), labels), np.unique(labels), seed)
        model = workspace.lenet(source.train, sizes.epochs, seed)
        request = Request(model, seed_set.images, seed_set.labels, sizes.sets, seed=seed)
        generated = workspace.generate(f"deployed {DIGITS} {seed}", request)
        targets = {
            name: _labelled(generated, outputs_of(generated.models, each.images, name), each.labels)
            for name, each in domains.items()
        }
        return _with_fresh(generated, fresh, targets)

    return (PlannedFit(DIGITS, "mnist", seed, partial(run, seed)) for seed in sizes.digit_seeds)


def photo_fits(collections: Sequence[Collection], sizes: Sizes, workspace: Workspace) -> Iterator[PlannedFit]:
    def run(collection: Collection, source: str, seed: int) -> Fit:
        training, rest = split_source(collection.domains[source], collection.classes, seed)
        fresh, seed_set = split_source(rest, collection.classes, seed)
        request = Request(
            train_classifier(Classifier.HEAD, training, seed, workspace),
            seed_set.images,
            seed_set.labels,
            recipe=replace(Recipe.named(PHOTOGRAPH_RECIPE), shifts=sizes.shifts) if sizes.shifts else None,
            seed=seed,
            encoder=AUTO,
        )
        generated = workspace.generate(f"deployed {collection.name} {source} {seed}", request)
        targets = {
            name: _labelled(generated, collection.outputs(generated, name), each.labels)
            for name, each in collection.domains.items()
            if name != source
        }
        return _with_fresh(generated, fresh, targets)

    for collection in collections:
        for source, domain in collection.domains.items():
            for seed in sizes.photo_seeds if len(domain.images) >= FEWEST_FOR_A_SOURCE else ():
                yield PlannedFit(collection.name, source, seed, partial(run, collection, source, seed))


def _with_fresh(generated: Generated, fresh: ImageSet, targets: dict[str, Labelled]) -> Fit:
    outputs = outputs_of(generated.models, fresh.images, "the fresh images")
    images = fresh.images[sample_order(len(fresh.images))]
    return Fit(generated, images, _labelled(generated, outputs, fresh.labels), targets)


def _labelled(generated: Generated, outputs: Outputs, labels: np.ndarray | None) -> Labelled:
    """Puts the images in the order that `estimate` uses."""
    classes = generated.model.class_indices(np.asarray(labels))
    return Labelled(outputs, classes).take(sample_order(len(classes)))
