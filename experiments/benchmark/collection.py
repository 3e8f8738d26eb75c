"""Runs every pair of source and target in a folder of domains. A target's labels only score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autoeval import Recipe
from autoeval.core.compilation import tuned_jit
from autoeval.core.defaults import AUTO, PHOTOGRAPH_RECIPE
from autoeval.core.errors import InputError, listed
from autoeval.data.images import Indices, to_float
from autoeval.data.sampling import sample_order
from autoeval.evaluator.estimating import estimate_from_row
from autoeval.evaluator.generating import Generated
from autoeval.evaluator.learning import learn
from autoeval.io.readers import ImageSet, read_images
from autoeval.metaset.real import RealSet
from autoeval.metaset.table import one_row
from autoeval.models.named import ENCODER, join_outputs
from autoeval.models.outputs import Outputs
from autoeval.representations.neighbours import ATC_DIST
from autoeval.representations.streaming import Reducer
from experiments import common
from experiments.benchmark.photo_models import INPUT, Classifier, train_classifier
from experiments.request import Request
from experiments.workspace import Workspace

AS_IT_IS, THINNED, TWO_CLASSES = "as it is", "half of the classes thinned 10:1", "two classes"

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

    def runs(
        self,
        sources: Sequence[str],
        classifiers: Sequence[Classifier],
        sizes: CollectionSizes,
        workspace: Workspace,
    ) -> Iterator[dict[str, Any]]:
        """Runs the named sources or, if none is named, every domain that is large enough."""
        large = [name for name, each in self.domains.items() if len(each.images) >= FEWEST_FOR_A_SOURCE]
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
        training, seed_set = _split(self.domains[source], seed)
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
        generated = workspace.generate(name, request)
        state, cases = learn(generated, pictures=False), []
        for target in (each for each in self.domains if each != source):
            outputs = self._outputs(generated, target)
            labels = generated.model.class_indices(np.asarray(self.domains[target].labels))
            for mix, chosen in _class_mixes(
                labels, np.random.default_rng([seed, *f"{source} {target}".encode()])
            ):
                part = jax.tree.map(itemgetter(chosen), outputs)
                result = estimate_from_row(state, _real_set(generated.reducer, part), None)
                truth = float(np.mean(part.logits.argmax(axis=1) == labels[chosen]))
                case = {"target": target, "class_mix": mix, "images": len(chosen), "truth": truth}
                cases.append({**case, "estimates": result.by_method, "interval": result.interval})
        return {
            "seed_accuracy": state.record.seed_accuracy,
            "metaset_accuracy": common.accuracy_spread(state.metaset.accuracy),
            "warnings": [each.code for each in state.notices],
            "cases": cases,
        }

    def _outputs(self, generated: Generated, domain: str) -> Outputs:
        """Runs the models on a whole domain. The encoder is the slowest, and the same for every source."""
        images, models = self.domains[domain].images, generated.models
        outputs = {name: model.outputs(images, domain) for name, model in models.items() if name != ENCODER}
        if ENCODER in models:
            if domain not in self._encoded:
                self._encoded[domain] = models[ENCODER].outputs(images, domain)
            outputs[ENCODER] = self._encoded[domain]
        return join_outputs(outputs)


def _split(domain: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """Returns the training set and the seed set. Each class is divided in the same proportion."""
    labels, rng = np.asarray(domain.labels), np.random.default_rng(seed)
    trains = np.zeros(len(labels), bool)
    for each in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == each))
        trains[members[: max(1, round(_TRAINING_SHARE * len(members)))]] = True
    return ImageSet(domain.images[trains], labels[trains]), ImageSet(domain.images[~trains], labels[~trains])


def _class_mixes(labels: Indices, rng: np.random.Generator) -> Iterator[tuple[str, Indices]]:
    """Makes targets of other class mixes from a domain. Images are in the order that `estimate` uses."""
    classes = np.unique(labels)
    rare = np.isin(labels, rng.permutation(classes)[: len(classes) // 2])
    for mix, kept in [
        (AS_IT_IS, np.ones(len(labels), bool)),
        (THINNED, ~rare | (rng.random(len(labels)) < 0.1)),
        (TWO_CLASSES, np.isin(labels, rng.permutation(classes)[:2])),
    ]:
        yield mix, np.flatnonzero(kept)[sample_order(int(kept.sum()))]


def _real_set(reducer: Reducer, outputs: Outputs) -> RealSet:
    """Reduces outputs that are at hand, as `estimate` does batch by batch."""
    count = len(outputs.logits)

    def reduce(outputs: Outputs) -> Any:
        return reducer.close(reducer.add(reducer.start(outputs, count), outputs, jnp.arange(count), count))

    row = reducer.finish(jax.device_get(tuned_jit(reduce)(outputs)), count, "the target")
    predicted = np.asarray(outputs.logits).argmax(axis=1)
    return RealSet(one_row(row, reducer.representations), np.arange(count), predicted, np.zeros(0))
