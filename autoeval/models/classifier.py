"""Any model behind one checked call."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import and_
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from autoeval.core.compilation import tuned_jit
from autoeval.core.errors import InputError, one_line
from autoeval.core.progress import track
from autoeval.core.storage import Arrays
from autoeval.data.images import Images, Indices
from autoeval.data.labels import Labels, class_indices
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.probabilities import are_probabilities
from autoeval.io.readers import open_images
from autoeval.io.sources import Block, ImageSource
from autoeval.models.adapters import HostModel, Model, is_pair
from autoeval.models.bfloat16 import in_bfloat16
from autoeval.models.companion import run_companion
from autoeval.models.logits import as_logits
from autoeval.models.views import views_of

# What the models that run on the host gave for one batch.
Answers = dict[str, Any]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outputs:
    """A model's float32 outputs for some images. Without features from the model, the logits serve.

    `others` has the results of the further forward passes that are switched on. A segmenter's `pixels` are
    log-probabilities, and its `logits` the logarithms of each class's mean probability.
    """

    logits: Float[Array, "n k"]
    features: Float[Array, "n d"]
    others: dict[str, Float[Array, "n ..."]] = field(default_factory=dict)
    pixels: Float[Array, "n h w k"] | None = None


@dataclass(frozen=True, eq=False)
class Classifier:
    """A model with the format of its input. `probabilities` says that it returns those, not logits.

    The companion's weights, a second model and `views` each add forward passes.
    """

    metric: ClassVar[str] = "accuracy"

    model: Model
    preprocessing: Preprocessing
    probabilities: bool = False
    companion: Arrays | None = None
    second: "Classifier | None" = None
    views: bool = False
    bfloat16: bool = False
    class_names: tuple[str, ...] | None = None

    @property
    def on_host(self) -> bool:
        return isinstance(self.model, HostModel) or (self.second is not None and self.second.on_host)

    def ask_host(self, images: Any) -> Answers:
        """Runs the models that JAX cannot trace. `forward` takes their answers in their place."""
        answers = {} if self.second is None else {"second": self.second.ask_host(images)}
        if isinstance(self.model, HostModel):
            answers["model"] = self.model(images)
            if self.views:
                answers["views"] = [self.model(view) for view in np.asarray(jax.jit(views_of)(images))]  # type: ignore[assignment]
        return answers

    def forward(self, images: Float[Array, "b h w c"], answers: Answers | None = None) -> Outputs:
        answers = answers or {}
        outputs = self._run_model(images, answers.get("model"))
        if self.companion is not None:
            outputs.others["companion"], outputs.others["companion_features"] = run_companion(
                self.companion, images
            )
        if self.second is not None:
            outputs.others["second_model"] = self.second.forward(images, answers.get("second")).logits
        if "views" in answers:
            outputs.others["views"] = jnp.stack(
                [self._run_model(images, a).logits for a in answers["views"]], 1
            )
        elif self.views:
            logits = jax.lax.map(lambda view: self._run_model(view).logits, views_of(images))
            outputs.others["views"] = logits.swapaxes(0, 1)
        return outputs

    def _run_model(self, images: Float[Array, "b h w c"], answer: Any = None) -> Outputs:
        if answer is None:
            answer = in_bfloat16(self.model, images) if self.bfloat16 else self.model(images)
        scores, features = answer if is_pair(answer) else (answer, None)
        checked_output(scores, "logits", len(images))
        return self._as_outputs(
            scores, None if features is None else checked_output(features, "features", len(images))
        )

    def _as_outputs(self, scores: Any, features: Any) -> Outputs:
        logits = as_logits(scores, self.probabilities)
        features = logits if features is None else jnp.asarray(features, jnp.float32)
        return Outputs(logits, features.reshape(len(logits), -1))

    def are_probabilities(self, scores: Any) -> bool:
        """Of what the model returned for a batch."""
        return are_probabilities(scores)

    def outcomes(self, outputs: Outputs, labels: Int[Array, " b *pixels"]) -> Shaped[Array, " b ..."]:
        """How the model did on each image."""
        return outputs.logits.argmax(axis=1) == labels

    def measure(self, outcomes: Shaped[np.ndarray, " n ..."]) -> Float[np.ndarray, "*labels"]:
        """The `metric` of a set."""
        return outcomes.mean()

    @cached_property
    def batch_size(self) -> int:
        """A batch shares the cost of reading a large model's weights, and that of a call to the host."""
        height, width = self.preprocessing.height, self.preprocessing.width
        size = batch_size_for(height, width)
        if self.on_host:
            return int(np.clip(4 * size, 16, 128))
        return max(size, 16) if height * width <= 256**2 else size

    @cached_property
    def output_shapes(self) -> Outputs:
        images = np.full((self.batch_size, *self.preprocessing.shape), 0.5, np.float32)
        try:
            return jax.eval_shape(self.forward, images, self.ask_host(images))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The model fails on images of shape {images.shape}: {one_line(error)}"
            ) from error

    @property
    def classes(self) -> int:
        return self.output_shapes.logits.shape[1]

    def class_indices(self, labels: Labels) -> Int[np.ndarray, " n"]:
        return class_indices(labels, self.classes, self.class_names)

    @cached_property
    def alone(self) -> "Classifier":
        """Without the further forward passes."""
        return replace(self, companion=None, second=None, views=False)

    @cached_property
    def in_float32(self) -> "Classifier":
        """The model alone, in its own precision."""
        return replace(self.alone, bfloat16=False) if self.bfloat16 else self.alone

    def batches(self, source: ImageSource, order: Indices) -> Iterator[Block]:
        batches = source.batches(order, self.preprocessing, self.batch_size)
        yield from track(batches, "Running the model", total=math.ceil(len(order) / self.batch_size))

    def run(self, images: Float[np.ndarray, "b h w c"]) -> Outputs:
        """One batch's outputs, on the host."""
        _ = self.output_shapes  # a model that fails gets its message here
        return jax.device_get(self._compiled(images, self.ask_host(images)))

    def outputs(self, images: Images, what: str) -> Outputs:
        """The outputs for every image, on the host."""
        batches = self.batches(open_images(images), np.arange(len(images)))
        parts = [self._to_keep(self.run(batch.images), len(images)) for batch in batches]
        outputs = jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(images)], *parts)
        require_finite(int(np.sum(~is_finite(outputs))), what)
        return outputs

    def _to_keep(self, outputs: Outputs, count: int) -> Outputs:
        return outputs

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray, Answers], Outputs]:
        return tuned_jit(self.forward)


def batch_size_for(height: int, width: int) -> int:
    """A CPU is fastest when a batch stays in its cache, an accelerator when a batch is large."""
    pixels = 2**15 if jax.default_backend() == "cpu" else 2**21
    return max(4, 1 << max(0, (pixels // (height * width)).bit_length() - 1))


def is_finite(outputs: Outputs) -> Bool[Array, " n"]:
    """Works on NumPy and JAX arrays alike."""
    checks = [(abs(each) < np.inf).reshape(len(each), -1).all(axis=1) for each in jax.tree.leaves(outputs)]
    return reduce(and_, checks)


def require_finite(failures: int, what: str) -> None:
    if failures:
        raise InputError(f"The model gave NaN or infinite logits or features for {failures:,} of {what}.")


def checked_output(output: Any, name: str, count: int) -> Any:
    if not isinstance(output, jax.Array | np.ndarray):
        raise InputError(f"The model must return logits or (logits, features); got {type(output).__name__}.")
    if output.shape[:1] != (count,) or output.size == 0:
        raise InputError(f"The model returned {name} of shape {output.shape} for {count} images.")
    return output
