"""The `Model` type, and the running of several models together, in batches that fit in memory."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.devices import (
    PIXELS_IN_A_CACHE,
    Work,
    accelerator_memory,
    in_full_precision,
    is_out_of_memory,
    on_cpu,
    tuned_jit,
)
from autoeval.core.errors import InputError, check_int, one_line
from autoeval.core.loops import side_by_side, track
from autoeval.data.images import Images, Indices
from autoeval.data.labels import Classes, Labels
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.readers import open_images
from autoeval.io.sources import Block, ImageSource
from autoeval.models.outputs import (
    ClassScores,
    OutputFormat,
    Outputs,
    concatenated,
    is_finite,
    require_finite,
    thresholds_for,
)
from autoeval.models.tracing import in_bfloat16

LARGEST_BATCH = 2**16


# A ResNet-50 needs about 256 bytes for each pixel of its input. It may have a quarter of the memory.
_MEMORY_FOR_A_PIXEL = 4 * 256
_LARGEST_DEFAULT = 2**13


@dataclass(eq=False)
class Batching:
    """The state of a batch size. The models that run together share one, so that a halving holds for all.

    Attributes:
        asked: The user's `batch_size`.
        limit: Half of the last size at which memory ran out.
    """

    asked: int | None = None
    limit: int = LARGEST_BATCH

    def __post_init__(self) -> None:
        if self.asked is not None:
            self.asked = check_int("batch_size", self.asked, 1, LARGEST_BATCH)

    def size(self, default: int) -> int:
        return min(self.asked or default, self.limit)

    def halve_after(self, error: Exception, size: int) -> None:
        """Lowers the limit if `error` says that a batch of this size did not fit, and raises it otherwise."""
        if not is_out_of_memory(error):
            raise error
        if size == 1:
            raise InputError(f"Memory runs out even on one image at a time: {one_line(error)}") from error
        self.limit = size // 2
        logging.getLogger("autoeval").warning(
            f"Memory ran out on {size:,} images at a time, so {self.limit:,} are tried. "
            "To start with fewer, give `batch_size` or --batch-size."
        )


def batch_size_for(height: int, width: int) -> int:
    """Picks the power of two that suits the device."""
    memory = accelerator_memory()
    pixels = PIXELS_IN_A_CACHE if memory is None else memory // _MEMORY_FOR_A_PIXEL
    size = 1 << max(0, (pixels // (height * width)).bit_length() - 1)
    return max(4, min(size, _LARGEST_DEFAULT))


Answer = Any  # What a model returns for a batch: its scores, or a pair of scores and features.
Result = TypeVar("Result")

# A model is tried on this many images.
TRIAL_IMAGES = 4

_NEVER_SHRUNK = 256

# A network with fewer weights takes so little time for an image that the calls would cost as much.
_FEW_WEIGHTS, _TIMES_AS_MANY = 200_000, 8


@dataclass(frozen=True, eq=False)
class Model:
    """A pure function `apply(params, images)`, with its weights and the formats of its input and output.

    Attributes:
        params: The weights. They are arguments of compiled code, so its size does not grow with them.
        host_reason: Why JAX cannot trace the model, which then runs on the host. None if it can.
        on_host_asked: The user's `on_host`, which `load` repeats. None if they left the choice to us.
        bfloat16: Whether matrix products and convolutions take bfloat16 operands.
        class_names: The names of the classes that it predicts.
        restriction: Its outputs, if only some of them may be predicted. The other logits are dropped.
        thresholds: The probabilities at which it decides, if the user gave any. Its logits are moved by them,
            so that all else can take the highest logit, or a positive one, for the prediction.
        original: The object that the user passed. If it is one of the library's networks, it can be saved.
        work: What takes most of its time, which decides how it is compiled.
    """

    apply: Callable[[Any, Any], Answer]
    params: Any
    preprocessing: Preprocessing
    output: OutputFormat = field(default_factory=ClassScores)
    host_reason: str | None = None
    on_host_asked: bool | None = None
    bfloat16: bool = False
    class_names: tuple[str, ...] | None = None
    restriction: Classes | None = None
    thresholds: tuple[float, ...] = ()
    original: Any = None
    batching: Batching = field(default_factory=Batching)
    work: Work = "convolutions"

    @property
    def on_host(self) -> bool:
        return self.host_reason is not None

    def argument_for(self, images: Any) -> Any:
        """Returns the argument that compiled code needs for this batch.

        That is the weights. A model on the host is run here instead, and its answer is the argument.
        """
        if not self.on_host:
            return self.params
        with in_full_precision():  # It may call JAX.
            return self.apply(self.params, images)

    def answer(self, argument: Any, images: Float[Array, "b h w c"]) -> Answer:
        """Returns the model's raw answer. It runs under `jit`, with an `argument` from `argument_for`."""
        if self.on_host:
            return argument
        apply = partial(self.apply, argument)
        with in_full_precision():
            return in_bfloat16(apply, images) if self.bfloat16 else apply(images)

    def forward(self, argument: Any, images: Float[Array, "b h w c"]) -> Outputs:
        """Runs the model under `jit`, checks the shapes of its answer and converts it to `Outputs`."""
        answer = split_answer(self.answer(argument, images), len(images))
        outputs = self.output.read(*answer, self.preprocessing)
        logits = outputs.logits
        if self.restriction:
            logits = logits[..., np.array(self.restriction.kept)]
        if self.thresholds:
            logits = logits + self.output.offsets(self.thresholds, logits.shape[-1])
        return replace(outputs, logits=logits)

    def run(self, images: Float[np.ndarray, "b h w c"]) -> Outputs:
        """Runs the model on one batch as it is, and returns the outputs as NumPy arrays."""
        parts = _within_limit({MAIN: self}, {MAIN: self.params}, images, len(images))
        return concatenated([jax.device_get(outputs) for _, _, outputs in parts])

    def within_memory(self, work: Callable[[], Result]) -> Result:
        """Does work that reads `batch_size`. Whenever memory runs out, it halves that and starts again."""
        while True:
            try:
                return work()
            except Exception as error:
                self.batching.halve_after(error, self.batch_size)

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
        if on_cpu() and sum(map(np.size, jax.tree.leaves(self.params))) < _FEW_WEIGHTS:
            size = min(_TIMES_AS_MANY * size if height * width <= 32**2 else size, _NEVER_SHRUNK)
        return max(size, 16) if height * width <= 256**2 else size

    @property
    def _answers_on_an_accelerator(self) -> bool:
        """Other models use the host's memory, and running out of that ends the process without an error."""
        if on_cpu():
            return False
        answer = self.argument_for(grey_images(TRIAL_IMAGES, self.preprocessing))
        return all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(answer))

    @cached_property
    def output_shapes(self) -> Outputs:
        images = grey_images(TRIAL_IMAGES, self.preprocessing)
        return jax.eval_shape(self.forward, self.argument_for(images), images)

    @property
    def classes(self) -> int:
        return self.output_shapes.logits.shape[1]

    @property
    def label_space(self) -> Classes:
        """The classes as labels name them, which includes any that it may not predict."""
        return self.restriction or Classes(
            self.classes, self.class_names, independent=self.output.independent
        )

    def class_indices(self, labels: Labels) -> Int[np.ndarray, " n"]:
        return self.label_space.indices(labels)

    def restricted(self, classes: Classes) -> "Model":
        """Returns the model that predicts only those of its outputs that `classes` keeps."""
        if classes.kept is None:
            return self
        return replace(self, restriction=classes, class_names=classes.predicted)

    def deciding_at(self, threshold: Any) -> "Model":
        """Returns the model that decides at the user's `threshold`, which may be None."""
        if not (thresholds := thresholds_for(threshold, self.label_space)):
            return self
        self.output.offsets(thresholds, self.classes)  # It refuses what does not fit.
        return replace(self, thresholds=thresholds)

    @property
    def offsets(self) -> Float[np.ndarray, " k"] | float:
        """What its thresholds have added to its own logits."""
        return self.output.offsets(self.thresholds, self.classes) if self.thresholds else 0

    @cached_property
    def in_float32(self) -> "Model":
        return replace(self, bfloat16=False) if self.bfloat16 else self

    @cached_property
    def compiled(self) -> Callable[[Any, Any], Outputs]:
        """`forward`, compiled once for each batch size. It does not wait for the device."""
        return tuned_jit(self.forward, self.work)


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


# The models of one evaluator, by name. All take the same images.
Models = Mapping[str, Model]

MAIN = "model"


def run_all(models: Models, weights: dict[str, Any], images: Any) -> Outputs:
    """Returns the main model's outputs, with the rest in `Outputs.others`. They stay on the device."""
    on_device = images if all(model.on_host for model in models.values()) else jax.device_put(images)
    return join_outputs(
        {
            name: model.compiled(model.argument_for(images), images)
            if model.on_host
            else model.compiled(weights[name], on_device)
            for name, model in models.items()
        }
    )


def batches_for(model: Model, source: ImageSource, order: Indices) -> Iterable[Block]:
    # An accelerator's batch would be mostly padding for a few images. Powers of two keep programs few.
    size = min(model.batch_size, max(_NEVER_SHRUNK, 1 << (len(order) - 1).bit_length()))
    return track(
        source.batches(order, model.preprocessing, size), "Running the model", math.ceil(len(order) / size)
    )


class Answered(NamedTuple):
    """A batch of images, and the models' outputs on the device. Rows beyond the `indices` are padding."""

    indices: Indices
    images: Float[np.ndarray, "b h w c"]
    outputs: Outputs

    def on_host(self) -> Outputs:
        """Returns the outputs as NumPy arrays, without the padding."""
        return jax.tree.map(itemgetter(slice(len(self.indices))), jax.device_get(self.outputs))


# Where some images start in their batch, the images, and the outputs on them.
Part = tuple[int, Float[np.ndarray, "part h w c"], Outputs]


def run(models: Models, source: ImageSource, order: Indices, what: str) -> Iterator[Answered]:
    """Runs the models on the readable images of `source`, in this order. It waits for no accelerator.

    It ends with an error if any output is not finite, in which `what` names the set.
    """
    weights, read, finite = weights_on(None, models), [], []

    def answer(block: Block) -> tuple[Indices, list[Part]]:
        return block.indices, list(_within_limit(models, weights, block.images, len(block.indices)))

    model = batching_model(models)
    batches = batches_for(model, source, order)
    answers: Iterable[tuple[Indices, list[Part]]] = map(answer, batches)
    if on_cpu() and not model.on_host:  # One batch leaves a sixth of the cores' time unused.
        answers = side_by_side(lambda block: jax.block_until_ready(answer(block)), batches, 2)
    for indices, parts in answers:
        for start, images, outputs in parts:
            read.append(indices[start : start + len(images)])
            finite.append(_is_finite(outputs))
            yield Answered(read[-1], images, outputs)
    failed = [
        index
        for rows, ok in zip(read, jax.device_get(finite), strict=True)
        for index in rows[~ok[: len(rows)]].tolist()
    ]
    require_finite(len(failed), what, list(map(source.name, failed)))


_is_finite = tuned_jit(is_finite)


def _within_limit(
    models: Models, weights: dict[str, Any], batch: Float[np.ndarray, "b h w c"], count: int
) -> Iterator[Part]:
    """Runs a batch's first `count` images. If memory runs out, it goes on in smaller parts."""
    batching, start = batching_model(models).batching, 0
    while start < count:
        part = batch[start : start + batching.limit]
        try:
            outputs = run_all(models, weights, part)
        except Exception as error:
            batching.halve_after(error, len(part))
            continue
        yield start, part, outputs
        start += len(part)


def outputs_of(
    models: Models,
    images: Images | ImageSource,
    what: str,
    order: Indices | None = None,
    keep: Callable[[Outputs], Outputs] = lambda outputs: outputs,
) -> Outputs:
    """Returns the models' outputs on all images, or those in `order`. `keep` can shrink each batch's."""
    source = open_images(images)
    order = np.arange(len(source)) if order is None else order
    return batching_model(models).within_memory(
        lambda: concatenated([keep(batch.on_host()) for batch in run(models, source, order, what)])
    )


def weights_on(device: Any, models: Models) -> dict[str, Any]:
    """Puts the models' weights on a device. None is the default device."""
    return jax.device_put({name: model.params for name, model in models.items()}, device)


def output_shapes(models: Models) -> Outputs:
    """The shapes of what `run_all` returns for one batch."""
    size = batching_model(models).batch_size
    shapes = join_outputs({name: model.output_shapes for name, model in models.items()})
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct((size, *array.shape[1:]), array.dtype), shapes)


def batched_together(models: Models, batching: Batching) -> Models:
    return {
        name: model if model.batching is batching else replace(model, batching=batching)
        for name, model in models.items()
    }


def batching_model(models: Models) -> Model:
    """Returns the model that sets the batch size: one on the host, or else the one that takes the fewest."""
    return min(models.values(), key=lambda model: 0 if model.on_host else model.batch_size)


def join_outputs(outputs: dict[str, Outputs]) -> Outputs:
    others: dict[str, Array] = {}
    for name in sorted(outputs.keys() - {MAIN}):
        others |= {name: outputs[name].logits, f"{name}_features": outputs[name].features}
    return replace(outputs[MAIN], others=others)
