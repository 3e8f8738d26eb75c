"""Tries the user's ops, representations and estimators, so that a wrong one fails before any long work."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.estimators.base import Estimator, columns_for, predict
from autoeval.estimators.intervals import error_scales
from autoeval.estimators.selection import fit_estimators, tables_to_learn
from autoeval.evaluator.method_choice import MethodChoice
from autoeval.evaluator.settings import Settings, set_numbers
from autoeval.metaset.identity import models_for_probes
from autoeval.metaset.real import RealRows
from autoeval.metaset.rows import IMAGES_KEPT
from autoeval.metaset.table import Table, described_by, select_rows
from autoeval.models.host import user_error
from autoeval.models.named import MAIN, Models, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.streaming import fit_reducer
from autoeval.shifts.ops import Op
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.methods import needed_for

_MOST_SETS = 1000


def try_own_ops(sampler: Sampler) -> None:
    image = jax.ShapeDtypeStruct(sampler.images.shape[1:], jnp.float32)
    for op in (step.op for step in sampler.recipe.steps if isinstance(step.op, Op) and step.probability):
        with blaming(f"The op {op.name}"):
            shape = jax.eval_shape(op.apply, image, jnp.float32(0), jax.random.key(0)).shape
        if shape != image.shape:
            raise InputError(f"The op {op.name} turned the shape {image.shape} into {shape}.")


def try_own_methods(
    choice: MethodChoice,
    planned: Collection[str],
    models: Models,
    sampler: Sampler,
    clean: Clean,
    settings: Settings,
) -> None:
    """Computes the user's representations on one unshifted set, and fits their estimators on copies of it.

    `planned` names the models that the fit will have.
    """
    methods = choice.methods_for(planned)
    own = [each for each in methods.representations if each in choice.own.representations]
    estimators = [each for each in methods.estimators if each in choice.own.estimators]
    if not own and not estimators:
        return
    chosen = np.resize(sample_order(len(sampler.images)), min(settings.set_size, IMAGES_KEPT))

    def try_with(built_in: Sequence[Representation]) -> None:
        stand_ins = models_for_probes(models, [*own, *built_in])
        outputs = outputs_of(stand_ins, sampler.images[chosen], "the labelled images")
        row: Arrays = {}
        for each in own:
            with blaming(f"The representation {each.name}"):
                row |= _row_of([each], clean, outputs)
        row |= _row_of(built_in, clean, outputs) if built_in else {}

        scorer = choice.task.scorer(models[MAIN])
        counts = scorer.count(outputs, sampler.source.labels[chosen])
        table = _made_up_table(row, np.asarray(scorer.hits(counts)), np.asarray(counts), clean, settings)
        table = next(iter(tables_to_learn(described_by(table, [*own, *built_in])).values()))
        for estimator in estimators:
            # Rows that are copies of one may be too alike for a decomposition.
            with blaming(f"The estimator {estimator.name}"), suppress(np.linalg.LinAlgError):
                _try_estimator(estimator, table)

    built_in = [each for each in methods.representations if each not in own]
    named = needed_for(estimators, built_in)
    try:
        try_with(named)  # All columns would take seconds to compile.
    except InputError as error:
        may_read_more = isinstance(error.__cause__, KeyError) and len(named) < len(built_in)
        if not may_read_more:
            raise
        try_with(built_in)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turns any failure into an `InputError` that names the part and the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        raise user_error(f"{part} fails", error) from error


def _row_of(representations: Sequence[Representation], clean: Clean, outputs: Outputs) -> Arrays:
    rows = RealRows({}, fit_reducer(representations, clean))
    return rows.of_outputs(outputs, "the labelled images", None).row


def _made_up_table(
    row: Arrays, hits: np.ndarray, counts: np.ndarray, clean: Clean, settings: Settings
) -> Table:
    """Makes a table of the real one's form. Its rows are one real row, changed a little at random."""
    numbers, rng = set_numbers(min(settings.sets, _MOST_SETS)), np.random.default_rng(0)

    def varied(value: np.ndarray) -> np.ndarray:
        # One number for each set keeps a covariance symmetric.
        shape = (len(numbers), *(value.shape if value.ndim == 1 else [1] * value.ndim))
        return (value * rng.uniform(0.5, 0.99, shape) + rng.uniform(0, 0.01, shape)).astype(np.float32)

    accuracy = rng.uniform(0.1, 0.9, (len(numbers), *np.shape(clean.value)))
    hits, counts = (np.repeat(each[None], len(numbers), axis=0) for each in (hits, counts.sum(axis=0)))
    table = Table(numbers, accuracy, {name: varied(value) for name, value in row.items()}, hits, counts)
    if hits.dtype == bool:
        return replace(table, hits=rng.random(hits.shape) < accuracy[:, None])
    return table


def _try_estimator(estimator: Estimator, table: Table) -> None:
    """Fits an estimator, and then uses it as on a target."""
    state = fit_estimators([estimator], table, jax.random.key(0))[0][estimator.name]
    row = select_rows(table, np.array([0]))
    error_scales(estimator, row, state, predict(estimator, row, state))
    if estimator.by_image and np.ndim(estimator.by_image(columns_for(estimator, row), state)) != 2:
        raise InputError(f"The by_image step of {estimator.name} must return a sets x images array.")
