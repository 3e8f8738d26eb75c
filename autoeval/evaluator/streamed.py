"""Keeps a target's outputs, which stand in for its images after the models' one pass over them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool

from autoeval.core.loops import in_parts, track
from autoeval.data.duplicates import PerceptualHashes, perceptual_hashes
from autoeval.data.images import Indices
from autoeval.data.sampling import Reservoir
from autoeval.io.loaders import Loader
from autoeval.io.streams import StreamImages
from autoeval.metaset.targets import IMAGES_IN_A_BLOCK, OutputBlock, Summariser
from autoeval.methods.signals import MOST_JUDGED
from autoeval.models.model import Answered, Models, run
from autoeval.models.outputs import Outputs

# The outputs of this many bytes' worth of images are kept: some 600,000 for a ResNet-50.
MOST_OUTPUT_BYTES = 2**33

# The models may be this far ahead of the thread that hashes the images.
_BATCHES_AHEAD = 8


class Hasher:
    """Takes the perceptual hashes of images as the models answer them, in a thread of its own."""

    def __init__(self) -> None:
        self._indices, self._parts = [np.zeros(0, int)], list[Future[PerceptualHashes]]()

    def beside(
        self, answers: Iterable[Answered], is_wanted: Callable[[Indices], Bool[np.ndarray, " n"]]
    ) -> Iterator[tuple[Indices, Outputs]]:
        with ThreadPoolExecutor(1) as thread:
            for indices, images, outputs in answers:
                if (wanted := is_wanted(indices)).any():
                    wait(self._parts[-_BATCHES_AHEAD - 1 : -_BATCHES_AHEAD])
                    chosen = images[: len(indices)] if wanted.all() else images[: len(indices)][wanted]
                    self._parts.append(thread.submit(perceptual_hashes, chosen))
                    self._indices.append(indices[wanted])
                yield indices, outputs

    def of(self, indices: Indices) -> PerceptualHashes:
        """Returns the hashes of those images that were wanted, in this order."""
        places = {index: place for place, index in enumerate(np.concatenate(self._indices).tolist())}
        parts = [perceptual_hashes(np.zeros((0, 1, 1, 1))), *(part.result() for part in self._parts)]
        return np.concatenate(parts)[[places[index] for index in indices.tolist() if index in places]]


class KeptOutputs:
    """The outputs on a target's images, in a temporary file. Of a vast target, it has a random sample."""

    def keeping(self, blocks: Iterable[OutputBlock]) -> Iterator[OutputBlock]:
        """Passes the blocks on, and keeps them in the place of any earlier ones."""
        for number, (indices, outputs, rows) in enumerate(blocks):
            leaves, self._structure = jax.tree.flatten([outputs, rows])
            row = np.dtype([(str(at), leaf.dtype, leaf.shape[1:]) for at, leaf in enumerate(leaves)])
            if not number:
                self._rows = Reservoir(max(MOST_JUDGED, MOST_OUTPUT_BYTES // row.itemsize))
            self._rows.add(indices, np.asarray(np.rec.fromarrays(leaves, row)))
            yield indices, outputs, rows

    def has(self, indices: Indices) -> Bool[np.ndarray, " n"]:
        return self._rows.has(indices)

    def of(self, order: Indices) -> Iterator[OutputBlock]:
        for indices in in_parts(order[self.has(order)], IMAGES_IN_A_BLOCK):
            rows: Any = self._rows[indices]
            outputs, reduced = jax.tree.unflatten(
                self._structure, [rows[name].copy() for name in rows.dtype.names]
            )
            yield indices, outputs, reduced


class StreamedTarget(StreamImages):
    """Keeps the outputs on its images, so that they can be summarised in any order, as an array's can."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader, MOST_JUDGED)
        self.hasher, self.outputs = Hasher(), KeptOutputs()

    def read_by(self, models: Models, summariser: Summariser) -> Self:
        answers = track(run(models, self, self.in_turn(), "the images of the target"), "Running the model")
        blocks = self.outputs.keeping(summariser.blocks(self.hasher.beside(answers, self.has_pixels)))
        read = np.concatenate([indices for indices, *_ in blocks])
        if (kept := self.outputs.has(read).sum()) < len(read):
            logging.getLogger("autoeval").warning(
                f"The estimate is made from a random {kept:,} of the stream's {len(self):,} images."
            )
        return self
