"""What each part of the default path costs, and each op of the `wide` recipe."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval import Recipe
from autoeval.core.devices import tuned_jit
from autoeval.metaset.generate import row_maker
from autoeval.metaset.reducer import fit_reducer
from autoeval.methods.paper import PAPER_REPRESENTATIONS
from autoeval.models.model import COMPANION, MAIN
from autoeval.opinions.companion import companion_model, initial_weights
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.tasks.classification import CLASSIFICATION
from experiments.speed import ours
from experiments.speed.inputs import read_sampler
from experiments.speed.timing import Work, time_work

_WIDE = Recipe.named("wide")
_SETS_FOR_FREQUENCIES = 4000


def shifts(folder: Path, sets: int, set_size: int) -> Work:
    return ours.images(folder, 28, sets, set_size, 1, _WIDE)


def rows(folder: Path, sets: int, set_size: int, companion: bool, scores: bool) -> Work:
    """The companion's weights do not change its work, so it is not trained."""
    sampler, classifier = read_sampler(folder, _WIDE), ours.read_classifier(folder)
    models = {MAIN: classifier}
    if companion:
        models[COMPANION] = companion_model(initial_weights(0, 10), classifier.preprocessing)
    default = CLASSIFICATION.methods_for(models, {}).representations
    reducer = fit_reducer(
        default if scores else PAPER_REPRESENTATIONS, ours.clean_outputs(classifier, sampler)
    )
    return ours.rows_work(
        row_maker(sampler, models, CLASSIFICATION.scorer(classifier), reducer, set_size), sets, 2
    )


def op_costs(folder: Path, sets: int, set_size: int) -> dict[str, dict[str, float]]:
    """Each op's microseconds an image, beyond those of a set without ops, and the share of sets with it."""
    source, size = read_sampler(folder, _WIDE).source, min(set_size, ours.read_classifier(folder).batch_size)
    positions = jnp.arange(set_size // size * size, dtype=jnp.int32).reshape(-1, size)
    ranges = jnp.array([(step.low, step.high) for step in _WIDE.steps], jnp.float32)

    @tuned_jit
    def only(source: Source, index: Int[Array, ""], number: Int[Array, ""]) -> Float[Array, " batches"]:
        plan = plan_set(_WIDE, source, number)
        low, high = (jnp.full_like(plan.low, end) for end in ranges[index])
        plan = plan._replace(steps=jnp.full_like(plan.steps, -1).at[0].set(index), low=low, high=high)
        return jax.lax.map(lambda batch: draw_batch(_WIDE, source, plan, batch).images.max(), positions)

    def microseconds(index: int) -> float:
        run = partial(ours.in_threads, partial(only, source, np.int32(index)), range(sets))
        return (
            1e6
            / time_work(
                Work(sets * positions.size, run, partial(only, source, np.int32(index), np.int32(0)))
            )[0]["rate"]
        )

    taken = np.asarray(
        jax.lax.map(lambda n: plan_set(_WIDE, source, n).steps, jnp.arange(_SETS_FOR_FREQUENCIES))
    )
    none = microseconds(-1)
    return {
        step.operation.name: {
            "microseconds": max(0, microseconds(index) - none),
            "sets": float(np.mean((taken == index).any(axis=1))),
        }
        for index, step in enumerate(_WIDE.steps)
    }
