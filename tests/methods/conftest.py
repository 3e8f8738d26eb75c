import jax
import numpy as np
import pytest

from autoeval.metaset.reducer import fit_reducer


@pytest.fixture(scope="package")
def row_of():
    """The row of a set of outputs, added as one batch."""

    def row(representations, clean, target, class_prior=None):
        reducer, count = fit_reducer(representations, clean), len(target.logits)

        @jax.jit
        def run(outputs):
            rows = reducer.rows(reducer.streamed, outputs)
            totals = jax.tree.map(jax.numpy.asarray, reducer.start(outputs, rows, count))
            totals = reducer.add(totals, outputs, rows, jax.numpy.arange(count), count)
            return reducer.close(totals, class_prior)

        row = reducer.finish(jax.device_get(run(target)), count, "the set")
        return {name: np.float64(value) for name, value in row.items()}

    return row
