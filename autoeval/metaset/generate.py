"""From seed images to table rows: generation, the model and the reduction in one compiled program."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from threadpoolctl import threadpool_limits

from autoeval.metaset.table import Table
from autoeval.models.classifier import Classifier
from autoeval.progress import track
from autoeval.representations.signals import SIGNALS
from autoeval.representations.streaming import Reduced, Reducer, Totals
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.sampler import Sampler
from autoeval.storage import Arrays

RowMaker = Callable[[int], tuple[float, Bool[np.ndarray, " kept"], Arrays]]

# The table keeps the signals and the hits of this many images of a set.
_IMAGES_KEPT = 512

# One small batch cannot fill several cores, so sets run side by side. On an accelerator, the same
# threads overlap one set's step on the host with the next set's work on the device.
_MOST_THREADS = 8


def compile_rows(sampler: Sampler, classifier: Classifier, reducer: Reducer, set_size: int) -> RowMaker:
    """Compile once, and return the function from a set's number to its accuracy, hits and representations."""
    batches = math.ceil(set_size / classifier.batch_size)

    def run_set(source: Source, number: Int[Array, ""]) -> tuple[Int[Array, ""], Array, Reduced]:
        plan = plan_set(sampler.recipe, source, number)

        def add_batch(index: Array, carried: tuple[Array, Array, Totals]) -> tuple[Array, Array, Totals]:
            correct, kept, totals = carried
            positions = (index * classifier.batch_size + jnp.arange(classifier.batch_size)).astype(jnp.int32)
            batch = draw_batch(sampler.recipe, source, plan, positions)
            outputs = classifier.forward(batch.images)
            hits = (outputs.logits.argmax(axis=1) == batch.labels) & (positions < set_size)
            kept = kept.at[positions].set(hits, mode="drop")
            return (
                correct + hits.sum(dtype=jnp.int32),
                kept,
                reducer.add(totals, outputs, positions, set_size),
            )

        kept = jnp.zeros(min(set_size, _IMAGES_KEPT), bool)
        empty = jnp.int32(0), kept, reducer.start(classifier.output_shapes, set_size)
        correct, kept, totals = jax.lax.fori_loop(0, batches, add_batch, empty)
        return correct, kept, reducer.close(totals)

    compiled = jax.jit(run_set).lower(sampler.source, np.int32(0)).compile()

    def make_row(number: int) -> tuple[float, np.ndarray, Arrays]:
        correct, hits, reduced = jax.device_get(compiled(sampler.source, np.int32(number)))
        name = f"sample set {number}" if number >= 0 else "the labelled set"
        row = reducer.finish(reduced, set_size, name)
        if SIGNALS.name in row:
            row[SIGNALS.name] = row[SIGNALS.name][:_IMAGES_KEPT]
        return int(correct) / set_size, hits, row

    return make_row


def generate_table(make_row: RowMaker, numbers: range) -> Table:
    sets = len(numbers)
    accuracy, all_hits = np.empty(sets), []
    columns: Arrays = {}
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        # Idle BLAS threads spin, and would take the cores from the compiled program.
        with threadpool_limits(1, "blas"):
            rows = track(pool.map(make_row, numbers), "Generating sample sets", total=sets)
            for index, (accuracy[index], hits, row) in enumerate(rows):
                all_hits.append(np.array(hits))
                columns = columns or {name: np.empty((sets, *v.shape), v.dtype) for name, v in row.items()}
                for name, value in row.items():
                    columns[name][index] = value
    finally:
        pool.shutdown(cancel_futures=True)
    return Table(np.array(numbers), accuracy, columns, np.stack(all_hits))
