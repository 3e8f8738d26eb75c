"""The table row of a real set, through the same reducer as the synthetic ones."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.compilation import tuned_jit
from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.sampling import sample_order
from autoeval.data.signatures import Signatures, signatures_of
from autoeval.io.readers import open_images
from autoeval.io.sources import ImageSource
from autoeval.models.classifier import Answers, Classifier
from autoeval.representations.streaming import Reducer, Totals, cut_to

Prior = Float[np.ndarray, " k"] | None


class Reading(NamedTuple):
    """`indices` are the images that could be read. `predicted` has the classes of the first ones."""

    row: Arrays
    indices: Indices
    predicted: Int[np.ndarray, " sample"]
    signatures: Signatures


class RealRows:
    """Keeps its compiled steps, so that later targets do not wait for them."""

    def __init__(self, classifier: Classifier, reducer: Reducer) -> None:
        self._classifier, self._reducer = classifier, reducer
        # Donated totals are updated in place, which spares a copy of the sample for each batch.
        self._add = tuned_jit(partial(_add_batch, classifier, reducer), donate_argnums=0)
        self._close = tuned_jit(reducer.close)

    def __call__(self, images: Any, what: str, class_prior: Prior = None) -> Arrays:
        source = open_images(images)
        return self.in_order(source, sample_order(len(source)), what, class_prior).row

    def in_order(
        self, source: ImageSource, order: Indices, what: str, class_prior: Prior, signed: int = 0
    ) -> Reading:
        """The first `signed` images get signatures."""
        signatures = [signatures_of(np.zeros((0, 1, 1, 1)))]
        totals, read, count = self._reducer.start(self._classifier.output_shapes, len(order)), order.copy(), 0
        with ThreadPoolExecutor(1) as pool:
            # The last step is compiled for each size of target, while the batches run.
            close = pool.submit(self._close.lower(totals, class_prior).compile)
            for indices, batch in self._classifier.batches(source, order):
                start, count = count, count + len(indices)
                read[start:count], answers = indices, self._classifier.ask_host(batch)
                totals = self._add(totals, batch, answers, np.int32(start), np.int32(count))
                if start < signed:
                    signatures.append(signatures_of(batch[: min(count, signed) - start]))
            if count == 0:
                raise InputError(f"No image of {what} can be read.")
            if count == len(order):
                reduced = close.result()(totals, class_prior)
            else:
                reduced = self._close(cut_to(totals, count), class_prior)
        row = self._reducer.finish(jax.device_get(reduced), count, what)
        predicted = np.asarray(totals.sample.logits).argmax(axis=1)[:count] if totals.sample else read[:0]
        return Reading(row, read[:count], predicted, np.concatenate(signatures))


def _add_batch(
    classifier: Classifier,
    reducer: Reducer,
    totals: Totals,
    images: Float[Array, "b h w c"],
    answers: Answers,
    start: Int[Array, ""],
    count: Int[Array, ""],
) -> Totals:
    positions = start + jnp.arange(len(images), dtype=jnp.int32)
    return reducer.add(totals, classifier.forward(images, answers), positions, count)
