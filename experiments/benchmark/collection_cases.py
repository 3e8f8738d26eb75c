"""Makes targets from one domain of a collection, and estimates them. Their labels only score."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from autoeval.data.images import Indices
from autoeval.data.sampling import sample_order
from autoeval.evaluator.estimating import estimate_from_row
from autoeval.evaluator.fit import Generated, learn
from autoeval.metaset.summarise import RealRows
from autoeval.metaset.table import select_rows
from autoeval.methods.estimator import fit_state, predict
from autoeval.methods.probe import unknown_share
from autoeval.models.outputs import Outputs
from autoeval.shifts.plan import is_validation
from autoeval.shifts.rules import STYLES

AS_IT_IS, THINNED, TWO_CLASSES = "as it is", "half of the classes thinned 10:1", "two classes"
KNOWN, WITH_UNKNOWN = "known classes", "a fifth from unknown classes"
_KNOWN_FOR_AN_UNKNOWN = 4

# Two variants of the default estimator.
WITH_ESTIMATED_MIX, WITHOUT_STYLES = "mix estimated", "no shifts of style"


def class_mixes(labels: Indices, rng: np.random.Generator) -> Iterator[tuple[str, Indices]]:
    """Makes targets of other class mixes from a domain. Images are in the order that `estimate` uses."""
    classes = np.unique(labels)
    rare = np.isin(labels, rng.permutation(classes)[: len(classes) // 2])
    for mix, kept in [
        (AS_IT_IS, np.ones(len(labels), bool)),
        (THINNED, ~rare | (rng.random(len(labels)) < 0.1)),
        (TWO_CLASSES, np.isin(labels, rng.permutation(classes)[:2])),
    ]:
        yield mix, np.flatnonzero(kept)[sample_order(int(kept.sum()))]


def with_unknown_images(labels: Indices, rng: np.random.Generator) -> Iterator[tuple[str, Indices]]:
    """Makes targets without and with images of the classes that the model lacks, whose labels are -1."""
    known, unknown = np.flatnonzero(labels >= 0), rng.permutation(np.flatnonzero(labels < 0))
    count = min(len(unknown), len(known) // _KNOWN_FOR_AN_UNKNOWN)
    mixed = np.concatenate([rng.permutation(known)[: _KNOWN_FOR_AN_UNKNOWN * count], unknown[:count]])
    for mix, kept in [(KNOWN, known), (WITH_UNKNOWN, mixed)]:
        yield mix, kept[sample_order(len(kept))]


class CaseEstimator:
    """Fits an evaluator on a meta-set, and estimates targets whose outputs are at hand."""

    def __init__(self, generated: Generated) -> None:
        self.state = state = learn(generated, pictures=False)
        self._rows = RealRows(state.models, generated.reducer)
        self._default = next(each for each in state.methods.estimators if each.name == state.record.method)
        training = select_rows(
            generated.table, ~_has_styles(generated) & ~is_validation(generated.table.numbers)
        )
        key = jax.random.key(generated.settings.seed)
        self._without_styles = fit_state(self._default, training, training, key)

    def __call__(self, outputs: Outputs, labels: Indices) -> dict[str, Any]:
        state, seed_mix = self.state, np.array(self.state.record.seed_class_mix, np.float32)
        estimate_prior = partial(state.task.estimate_prior, state.representation_states)
        real = self._rows.of_outputs(outputs, "the target", seed_mix)
        with_estimated_mix = self._rows.of_outputs(outputs, "the target", seed_mix, estimate_prior)
        assert with_estimated_mix.class_prior is not None
        true_mix = np.bincount(labels[labels >= 0], minlength=len(seed_mix)) / np.sum(labels >= 0)
        result = estimate_from_row(state, real, None)
        variants = {
            WITH_ESTIMATED_MIX: estimate_from_row(state, with_estimated_mix, None).value,
            WITHOUT_STYLES: predict(self._default, real.table, self._without_styles).item(),
        }
        return {
            "images": len(labels),
            "truth": float(np.mean(outputs.logits.argmax(axis=1) == labels)),
            "estimates": result.by_method | variants,
            "interval": result.interval,
            "intervals": result.interval_by_method,
            "unknown_share": unknown_share(real.row),
            "class_mix_error": float(np.abs(with_estimated_mix.class_prior - true_mix).sum() / 2),
        }


def _has_styles(generated: Generated) -> np.ndarray:
    """Whether each set has an op from a family that changes the style."""
    sampler, numbers = generated.sampler, generated.table.numbers
    styles = {step.family for step in sampler.recipe.steps if step.operation.name in STYLES}
    families = sampler.contents(numbers, generated.settings.set_size).families
    of_styles = [has for name, has in families.items() if name in styles]
    return np.any([np.zeros(len(numbers), bool), *of_styles], axis=0)
