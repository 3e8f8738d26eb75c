"""The `Model` type, which wraps the user's model, the companion and every other model alike."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.compilation import tuned_jit
from autoeval.core.devices import on_cpu
from autoeval.core.errors import InputError
from autoeval.core.progress import track
from autoeval.data.images import Images, Indices
from autoeval.data.labels import Labels, class_indices
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.readers import open_images
from autoeval.io.sources import Block, ImageSource
from autoeval.models.batching import Batching, batch_size_for
from autoeval.models.logits import ClassScores
from autoeval.models.outputs import OutputFormat, Outputs, is_finite, require_finite
from autoeval.models.tracing import in_bfloat16

Answer = Any  # What a model returns for a batch: its scores, or a pair of scores and features.
Result = TypeVar("Result")

# A model is tried on this many images.
TRIAL_IMAGES = 4

_NEVER_SHRUNK = 128


@dataclass(frozen=True, eq=False)
class Model:
    """A pure function `apply(params, images)`, with its weights and the formats of its input and output.

    Attributes:
        params: The weights. They are arguments of compiled code, so its size does not grow with them.
        host_reason: Why JAX cannot trace the model, which then runs on the host. None if it can.
        on_host_asked: The user's `on_host`, which `load` repeats. None if they left the choice to us.
        bfloat16: Whether matrix products and convolutions take bfloat16 operands.
        original: The object that the user passed. If it is one of the library's networks, it can be saved.
    """

    apply: Callable[[Any, Any], Answer]
    params: Any
    preprocessing: Preprocessing
    output: OutputFormat = field(default_factory=ClassScores)
    host_reason: str | None = None
    on_host_asked: bool | None = None
    bfloat16: bool = False
    class_names: tuple[str, ...] | None = None
    original: Any = None
    batching: Batching = field(default_factory=Batching)

    @property
    def on_host(self) -> bool:
        return self.host_reason is not None

    def argument_for(self, images: Any) -> Any:
        """Returns the argument that compiled code needs for this batch.

        That is the weights. A model on the host is run here instead, and its answer is the argument.
        """
        return self.apply(self.params, images) if self.on_host else self.params

    def answer(self, argument: Any, images: Float[Array, "b h w c"]) -> Answer:
        """Returns the model's raw answer. It runs under `jit`, with an `argument` from `argument_for`."""
        if self.on_host:
            return argument
        apply = partial(self.apply, argument)
        return in_bfloat16(apply, images) if self.bfloat16 else apply(images)

    def forward(self, argument: Any, images: Float[Array, "b h w c"]) -> Outputs:
        """Runs the model under `jit`, checks the shapes of its answer and converts it to `Outputs`."""
        return self.output.read(*split_answer(self.answer(argument, images), len(images)), self.preprocessing)

    def run(self, images: Float[np.ndarray, "b h w c"]) -> Outputs:
        """Runs the model on one batch, and returns the outputs as NumPy arrays.

        If memory runs out, it runs the batch in parts.
        """

        def in_parts() -> Outputs:
            size = min(len(images), self.batching.limit)
            parts = [images[start : start + size] for start in range(0, len(images), size)]
            outputs = jax.device_get([self.compiled(self.argument_for(each), each) for each in parts])
            return jax.tree.map(lambda *arrays: np.concatenate(arrays), *outputs)

        return self.within_memory(in_parts)

    def within_memory(self, work: Callable[[], Result]) -> Result:
        """Does work that reads `batch_size`. Whenever memory runs out, it halves that and starts again."""
        while True:
            try:
                return work()
            except Exception as error:
                self.batching.halve_after(error, self.batch_size)

    def batches(self, source: ImageSource, order: Indices) -> Iterator[Block]:
        # An accelerator's batch would be mostly padding for a few images. Powers of two keep programs few.
        size = min(self.batch_size, max(_NEVER_SHRUNK, 1 << (len(order) - 1).bit_length()))
        batches = source.batches(order, self.preprocessing, size)
        yield from track(batches, "Running the model", total=math.ceil(len(order) / size))

    def outputs(
        self,
        images: Images,
        what: str,
        name_of: Callable[[int], str] = "image {}".format,
        keep: Callable[[Outputs], Outputs] = lambda outputs: outputs,
        rows: Indices | None = None,
    ) -> Outputs:
        """Runs the model on all images, or those in `rows`, and checks that the outputs are finite.

        In errors, `what` names the set and `name_of` one image. `keep` is applied to each batch's outputs,
        and can shrink them.
        """
        rows = np.arange(len(images)) if rows is None else rows
        batches = self.batches(open_images(images), rows)
        parts = [keep(self.run(batch.images)) for batch in batches]
        outputs = jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *parts)
        failed = rows[~is_finite(outputs)].tolist()
        require_finite(len(failed), what, list(map(name_of, failed)))
        return outputs

    @property
    def batch_size(self) -> int:
        return self.batching.size(self._default_batch_size)

    @cached_property
    def _default_batch_size(self) -> int:
        """It has a floor, to spread the cost of reading weights or of calling the host."""
        height, width = self.preprocessing.height, self.preprocessing.width
        size = batch_size_for(height, width)
        if self.output.largest_batch:
            return min(size, self.output.largest_batch)
        if self.on_host and not self._answers_on_an_accelerator:
            return int(np.clip(4 * size, 16, 128))
        return max(size, 16) if height * width <= 256**2 else size

    @property
    def _answers_on_an_accelerator(self) -> bool:
        """Other models use the host's memory, and running out of that ends the process without an error."""
        if on_cpu():
            return False
        answer = self.argument_for(grey_images(TRIAL_IMAGES, self.preprocessing))
        return all(isinstance(each, jax.Array) for each in jax.tree.leaves(answer))

    @cached_property
    def output_shapes(self) -> Outputs:
        images = grey_images(TRIAL_IMAGES, self.preprocessing)
        return jax.eval_shape(self.forward, self.argument_for(images), images)

    @property
    def classes(self) -> int:
        return self.output_shapes.logits.shape[1]

    def class_indices(self, labels: Labels) -> Int[np.ndarray, " n"]:
        return class_indices(labels, self.classes, self.class_names)

    @cached_property
    def in_float32(self) -> "Model":
        return replace(self, bfloat16=False) if self.bfloat16 else self

    @cached_property
    def compiled(self) -> Callable[[Any, Any], Outputs]:
        """`forward`, compiled once for each batch size. It does not wait for the device."""
        return tuned_jit(self.forward)


def grey_images(count: int, preprocessing: Preprocessing) -> Float[np.ndarray, "n h w c"]:
    """A batch to try a model on."""
    return np.full((count, *preprocessing.shape), 0.5, np.float32)


def split_answer(answer: Answer, count: int) -> tuple[Any, Any | None]:
    """Splits an answer into scores and features, and checks that each has `count` rows."""
    scores, features = answer if is_pair(answer) else (answer, None)
    return _checked(scores, "logits", count), None if features is None else _checked(
        features, "features", count
    )


def is_pair(result: Any) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2


def _checked(output: Any, name: str, count: int) -> Any:
    if not isinstance(output, jax.Array | np.ndarray):
        raise InputError(f"The model must return logits or (logits, features); got {type(output).__name__}.")
    if output.shape[:1] != (count,) or output.size == 0:
        raise InputError(f"The model returned {name} of shape {output.shape} for {count} images.")
    return output
