"""Runs every pair of source and target in a folder of domains. A target's labels only score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from autoeval import Recipe
from autoeval.core.defaults import AUTO, PHOTOGRAPH_RECIPE
from autoeval.core.errors import InputError, listed
from autoeval.data.images import to_float
from autoeval.data.labels import Labels
from autoeval.evaluator.fit import Generated
from autoeval.io.datasets import read_images
from autoeval.io.readers import ImageSet
from autoeval.methods.distances import ATC_DIST
from autoeval.models.model import ENCODER, join_outputs
from autoeval.models.outputs import Outputs
from experiments import common
from experiments.benchmark.collection_cases import CaseEstimator, class_mixes, with_unknown_images
from experiments.benchmark.photo_models import INPUT, Classifier, train_classifier
from experiments.request import Request
from experiments.workspace import Workspace

_LACKED_CLASSES, FEWEST_CLASSES_TO_LACK_SOME = 2, 7
_TRAINING_SHARE = 0.4
FEWEST_FOR_A_SOURCE = 200


@dataclass(frozen=True)
class CollectionSizes:
    """`shifts` replaces the default recipe's, if it is given."""

    seeds: tuple[int, ...]
    shifts: int | None


@dataclass(frozen=True)
class Collection:
    """Domains that share their classes."""

    name: str
    domains: dict[str, ImageSet]
    _encoded: dict[str, Outputs] = field(default_factory=dict)

    @staticmethod
    def read(folder: Path) -> "Collection":
        paths = sorted(each for each in folder.glob("[!.]*") if each.is_dir())
        if len(paths) < 2:
            raise InputError(f"{folder} needs two or more domains, as DOMAIN/CLASS/IMAGE.")
        read = {path.name: read_images(path, INPUT, labelled=True) for path in paths}
        classes = {name: set(np.unique(np.asarray(each.labels))) for name, each in read.items()}
        for name, own in classes.items():
            if lacking := set().union(*classes.values()) - own:
                raise InputError(f"{folder / name} lacks classes of the others: {listed(sorted(lacking))}.")
        domains = {name: ImageSet(to_float(INPUT(each.images)), each.labels) for name, each in read.items()}
        return Collection(folder.resolve().name, domains)

    @property
    def classes(self) -> Labels:
        return np.unique(np.asarray(next(iter(self.domains.values())).labels))

    def runs(
        self,
        sources: Sequence[str],
        classifiers: Sequence[Classifier],
        sizes: CollectionSizes,
        workspace: Workspace,
    ) -> Iterator[dict[str, Any]]:
        """Runs the named sources or, if none is named, every domain that is large enough."""
        large = [name for name, each in self.domains.items() if len(each.images) >= FEWEST_FOR_A_SOURCE]
        if len(self.classes) < FEWEST_CLASSES_TO_LACK_SOME:
            classifiers = [each for each in classifiers if each != Classifier.LACKING]
        for source in [name for name in self.domains if name in (sources or large)]:
            for classifier in classifiers:
                for seed in sizes.seeds:
                    name = f"{self.name} {source} {classifier} {seed}"
                    print(f"{self.name}: {classifier} from {source}, seed {seed}.", flush=True)
                    work = partial(self._run, name, source, classifier, seed, sizes, workspace)
                    described = {"collection": self.name, "source": source, "classifier": classifier}
                    yield {**described, "seed": seed, **workspace.record(name, work)}

    def _run(
        self,
        name: str,
        source: str,
        classifier: Classifier,
        seed: int,
        sizes: CollectionSizes,
        workspace: Workspace,
    ) -> dict[str, Any]:
        classes = self.classes
        if classifier == Classifier.LACKING:
            classes = np.random.default_rng([seed, *source.encode()]).permutation(classes)[_LACKED_CLASSES:]
        training, seed_set = split_source(self.domains[source], classes, seed)
        request = Request(
            train_classifier(classifier, training, seed, workspace),
            seed_set.images,
            seed_set.labels,
            recipe=replace(Recipe.named(PHOTOGRAPH_RECIPE), shifts=sizes.shifts) if sizes.shifts else None,
            seed=seed,
            train=training.images,
            encoder=AUTO,
            extra_scores=[ATC_DIST.name],
        )
        generated = workspace.generate(name, workspace.with_parts(request))
        estimate_case, cases = CaseEstimator(generated), []
        make_targets = with_unknown_images if classifier == Classifier.LACKING else class_mixes
        for target in (each for each in self.domains if each != source):
            outputs, names = self.outputs(generated, target), np.asarray(self.domains[target].labels)
            labels, is_known = np.full(len(names), -1), np.isin(names, classes)
            labels[is_known] = generated.model.class_indices(names[is_known])
            rng = np.random.default_rng([seed, *f"{source} {target}".encode()])
            for mix, chosen in make_targets(labels, rng):
                case = estimate_case(jax.tree.map(itemgetter(chosen), outputs), labels[chosen])
                cases.append({"target": target, "class_mix": mix, **case})
        state = estimate_case.state
        return {
            "seed_accuracy": state.record.seed_accuracy,
            "metaset_accuracy": common.accuracy_spread(state.metaset.accuracy),
            "warnings": [each.code for each in state.notices],
            "cases": cases,
        }

    def outputs(self, generated: Generated, domain: str) -> Outputs:
        """Runs the models on a whole domain. The encoder is the slowest, and the same for every source."""
        images, models = self.domains[domain].images, generated.models
        outputs = {name: model.outputs(images, domain) for name, model in models.items() if name != ENCODER}
        if ENCODER in models:
            if domain not in self._encoded:
                self._encoded[domain] = models[ENCODER].outputs(images, domain)
            outputs[ENCODER] = self._encoded[domain]
        return join_outputs(outputs)


def split_source(domain: ImageSet, classes: Labels, seed: int) -> tuple[ImageSet, ImageSet]:
    """Returns the training set and the seed set, of `classes` alone. Each is divided alike."""
    labels, rng = np.asarray(domain.labels), np.random.default_rng(seed)
    trains = np.zeros(len(labels), bool)
    for each in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == each))
        trains[members[: max(1, round(_TRAINING_SHARE * len(members)))]] = True
    training, seed_set = (part & np.isin(labels, classes) for part in (trains, ~trains))
    return ImageSet(domain.images[training], labels[training]), ImageSet(
        domain.images[seed_set], labels[seed_set]
    )
