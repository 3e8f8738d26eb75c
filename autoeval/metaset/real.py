"""The table row of a real set, through the same reducer as the synthetic ones."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.compilation import tuned_jit
from autoeval.data.images import Images
from autoeval.models.classifier import Classifier
from autoeval.representations.base import sample_order
from autoeval.representations.streaming import Reducer, Totals
from autoeval.storage import Arrays


class RealRows:
    """Keeps its compiled steps, so that later targets do not wait for them."""

    def __init__(self, classifier: Classifier, reducer: Reducer) -> None:
        self._classifier, self._reducer = classifier, reducer
        # Donated totals are updated in place, which spares a copy of the sample for each batch.
        self._add = tuned_jit(partial(_add_batch, classifier, reducer), donate_argnums=0)
        self._close = tuned_jit(reducer.close)

    def __call__(
        self, images: Images, what: str, class_prior: Float[np.ndarray, " k"] | None = None
    ) -> Arrays:
        count = len(images)
        totals = self._reducer.start(self._classifier.output_shapes, count)
        with ThreadPoolExecutor(1) as pool:
            # The last step is compiled for each size of target, while the batches run.
            close = pool.submit(self._close.lower(totals, class_prior).compile)
            for index, batch in enumerate(self._classifier.batches(images, sample_order(count))):
                totals = self._add(totals, batch, np.int32(index * len(batch)), np.int32(count))
            reduced = close.result()(totals, class_prior)
        return self._reducer.finish(jax.device_get(reduced), count, what)


def _add_batch(
    classifier: Classifier,
    reducer: Reducer,
    totals: Totals,
    images: Float[Array, "b h w c"],
    start: Int[Array, ""],
    count: Int[Array, ""],
) -> Totals:
    positions = start + jnp.arange(len(images), dtype=jnp.int32)
    return reducer.add(totals, classifier.forward(images), positions, count)
