"""Computes the table row of a real set, with the same reducer that the synthetic sets use."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.core.compilation import tuned_jit
from autoeval.core.errors import InputError
from autoeval.core.storage import Arrays
from autoeval.data.images import Indices
from autoeval.data.sampling import sample_order
from autoeval.data.signatures import Signatures, signatures_of
from autoeval.io.readers import open_images
from autoeval.io.sources import ImageSource
from autoeval.metaset.table import Table, one_row
from autoeval.models.named import Models, batching_model, output_shapes, run_all, weights_on
from autoeval.models.outputs import Outputs, is_finite, require_finite
from autoeval.representations.streaming import Reduced, Reducer, Totals, cut_to

Prior = Float[np.ndarray, " k"] | None

# Takes the outputs on a sample of a set, and returns the class mix to assume for it.
PriorEstimator = Callable[[Outputs], Float[np.ndarray, " k"]]


class RealSet(NamedTuple):
    """What the models gave for a real set.

    Attributes:
        table: The set's row of representations, as a table.
        indices: The images that could be read, in the order in which they ran.
        predicted: Their predicted classes, or -1 for those beyond the sample that representations see.
        signatures: The signatures of the first images, which are used to find duplicates.
        class_prior: The class mix that the representations assumed. None stands for the seed set's.
        sample: The models' outputs on the images that representations see, if any representation needs them.
    """

    table: Table
    indices: Indices
    predicted: Int[np.ndarray, " n"]
    signatures: Signatures
    class_prior: Prior
    sample: Outputs | None

    @property
    def row(self) -> Arrays:
        return {name: column[0] for name, column in self.table.columns.items()}


class RealRows:
    """Runs the models on real sets. It keeps its compiled steps, so later targets need not wait for them.

    The models' programs serve a set of any length. Only the reducer's small ones depend on it.
    """

    def __init__(self, models: Models, reducer: Reducer) -> None:
        self._models, self._reducer, self._weights = models, reducer, weights_on(None, models)
        # Donated totals are updated in place, which spares a copy of the sample for each batch.
        self._add = tuned_jit(partial(_add_batch, reducer), donate_argnums=0)
        self._add_all = tuned_jit(partial(_add_all, reducer))
        self._close = tuned_jit(reducer.close)

    def __call__(self, images: Any, what: str, class_prior: Prior = None) -> RealSet:
        source = open_images(images)
        return self.in_order(source, sample_order(len(source)), what, class_prior)

    def in_order(
        self,
        source: ImageSource,
        order: Indices,
        what: str,
        class_prior: Prior,
        signature_count: int = 0,
        estimate_prior: PriorEstimator | None = None,
    ) -> RealSet:
        """Runs the images in the given order. The first `signature_count` of them get signatures.

        With `estimate_prior`, its result replaces `class_prior`.
        """
        run = partial(self._run, source, order, what, class_prior, signature_count, estimate_prior)
        return batching_model(self._models).within_memory(run)

    def _run(
        self,
        source: ImageSource,
        order: Indices,
        what: str,
        class_prior: Prior,
        signature_count: int,
        estimate_prior: PriorEstimator | None,
    ) -> RealSet:
        signatures, finite = [_no_signatures()], []
        totals, read, count = self._reducer.start(output_shapes(self._models), len(order)), order.copy(), 0
        with ThreadPoolExecutor(1) as pool:
            # The last step is compiled for each size of target, while the batches run.
            close = pool.submit(self._close.lower(totals, class_prior).compile)
            for indices, batch in batching_model(self._models).batches(source, order):
                start, count = count, count + len(indices)
                read[start:count], outputs = indices, run_all(self._models, self._weights, batch)
                totals, is_ok = self._add(totals, outputs, np.int32(start), np.int32(count))
                finite.append(is_ok)
                if start < signature_count:
                    signatures.append(signatures_of(batch[: min(count, signature_count) - start]))
            if count == 0:
                raise InputError(f"No image of {what} can be read.")
            closing = close.result() if count == len(order) else self._close
        failed = read[:count][~np.concatenate(jax.device_get(finite))[:count]].tolist()
        require_finite(len(failed), f"the images of {what}", list(map(source.name, failed)))
        totals = totals if count == len(order) else cut_to(totals, count)
        real = self._finish(closing, totals, count, what, class_prior, estimate_prior)
        return real._replace(indices=read[:count], signatures=np.concatenate(signatures))

    def of_outputs(
        self, outputs: Outputs, what: str, class_prior: Prior, estimate_prior: PriorEstimator | None = None
    ) -> RealSet:
        """Does the same for outputs that are at hand, in random order."""
        totals = self._add_all(outputs)
        return self._finish(self._close, totals, len(outputs.logits), what, class_prior, estimate_prior)

    def _finish(
        self,
        close: Callable[[Totals, Prior], Reduced],
        totals: Totals,
        count: int,
        what: str,
        class_prior: Prior,
        estimate_prior: PriorEstimator | None,
    ) -> RealSet:
        predicted = np.full(count, -1)
        if totals.sample:
            predicted[: len(totals.sample.logits)] = np.asarray(totals.sample.logits).argmax(axis=1)
            class_prior = estimate_prior(totals.sample) if estimate_prior else class_prior
        row = self._reducer.finish(jax.device_get(close(totals, class_prior)), count, what)
        table = one_row(row, self._reducer.representations)
        return RealSet(table, np.arange(count), predicted, _no_signatures(), class_prior, totals.sample)


def _no_signatures() -> Signatures:
    return signatures_of(np.zeros((0, 1, 1, 1)))


def _add_all(reducer: Reducer, outputs: Outputs) -> Totals:
    count = len(outputs.logits)
    return reducer.add(reducer.start(outputs, count), outputs, jnp.arange(count, dtype=jnp.int32), count)


def _add_batch(
    reducer: Reducer,
    totals: Totals,
    outputs: Outputs,
    start: Int[Array, ""],
    count: Int[Array, ""],
) -> tuple[Totals, Bool[Array, " b"]]:
    """Returns the new totals, and whether each image's outputs are finite."""
    positions = start + jnp.arange(len(outputs.logits), dtype=jnp.int32)
    return reducer.add(totals, outputs, positions, count), is_finite(outputs)
