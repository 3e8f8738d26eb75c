"""Any JAX model behind one checked call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import and_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.compilation import tuned_jit
from autoeval.data.images import Images, to_float
from autoeval.data.labels import Labels, class_indices
from autoeval.data.preprocessing import Aspect, Preprocessing
from autoeval.errors import InputError
from autoeval.models.bfloat16 import in_bfloat16
from autoeval.models.companion import run_companion
from autoeval.models.lenet import LeNet5
from autoeval.models.views import views_of
from autoeval.progress import track
from autoeval.storage import Arrays

Model = Callable[[Float[Array, "n h w c"]], Any]

# What stands for the logarithm of a probability of zero: near that of the smallest normal float32.
_LOG_OF_ZERO = -87.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outputs:
    """A model's float32 outputs for some images. Without features from the model, the logits serve.

    `others` has the results of the further forward passes that are switched on.
    """

    logits: Float[Array, "n k"]
    features: Float[Array, "n d"]
    others: dict[str, Float[Array, "n ..."]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Classifier:
    """A model with the format of its input. `probabilities` says that it returns those, not logits.

    The companion's weights, a second model and `views` each add forward passes.
    """

    model: Model
    preprocessing: Preprocessing
    probabilities: bool = False
    companion: Arrays | None = None
    second: "Classifier | None" = None
    views: bool = False
    bfloat16: bool = False

    def forward(self, images: Float[Array, "b h w c"]) -> Outputs:
        outputs = self._run_model(images)
        if self.companion is not None:
            outputs.others["companion"], outputs.others["companion_features"] = run_companion(
                self.companion, images
            )
        if self.second is not None:
            outputs.others["second_model"] = self.second.forward(images).logits
        if self.views:
            logits = jax.lax.map(lambda view: self._run_model(view).logits, views_of(images))
            outputs.others["views"] = logits.swapaxes(0, 1)
        return outputs

    def _run_model(self, images: Float[Array, "b h w c"]) -> Outputs:
        result = in_bfloat16(self.model, images) if self.bfloat16 else self.model(images)
        logits, features = result if isinstance(result, tuple | list) and len(result) == 2 else (result, None)
        logits = _checked_output(logits, "logits", len(images))
        if logits.ndim != 2 or logits.shape[1] < 2:
            raise InputError(
                f"The model must return N x K logits for K >= 2 classes; got shape {logits.shape}. "
                "For one logit z, return [0, z]."
            )
        if self.probabilities:
            logits = jnp.log(logits)
        logits = jnp.where(jnp.isneginf(logits), _LOG_OF_ZERO, logits)
        features = logits if features is None else _checked_output(features, "features", len(images))
        return Outputs(logits, features.reshape(len(images), -1))

    @cached_property
    def batch_size(self) -> int:
        return batch_size_for(self.preprocessing.height, self.preprocessing.width)

    @cached_property
    def output_shapes(self) -> Outputs:
        images = jax.ShapeDtypeStruct((self.batch_size, *self.preprocessing.shape), jnp.float32)
        try:
            return jax.eval_shape(self.forward, images)
        except InputError:
            raise
        except jax.errors.JAXTypeError as error:
            raise InputError("The model must be a JAX function that can run under jax.jit.") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"The model fails on images of shape {images.shape}: {error}") from error

    def class_indices(self, labels: Labels) -> Int[np.ndarray, " n"]:
        return class_indices(labels, self.output_shapes.logits.shape[1], self.class_names)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        return self.model.classes if isinstance(self.model, LeNet5) else None

    @cached_property
    def alone(self) -> "Classifier":
        """Without the further forward passes."""
        return Classifier(self.model, self.preprocessing, self.probabilities, bfloat16=self.bfloat16)

    @cached_property
    def in_float32(self) -> "Classifier":
        """The model alone, in its own precision."""
        return Classifier(self.model, self.preprocessing, self.probabilities) if self.bfloat16 else self.alone

    def batches(self, images: Images, order: Int[np.ndarray, " n"]) -> Iterator[Float[np.ndarray, "b h w c"]]:
        """Converted batches of one shape. The last is filled with repeats, which callers discard."""
        for start in track(range(0, len(order), self.batch_size), "Running the model"):
            chosen = np.resize(order[start : start + self.batch_size], self.batch_size)
            yield to_float(self.preprocessing(images[chosen]))

    def outputs(self, images: Images, what: str) -> Outputs:
        """The outputs for every image, on the host."""
        _ = self.output_shapes  # a model that cannot be traced gets its message here
        parts = [
            jax.device_get(self._compiled(batch)) for batch in self.batches(images, np.arange(len(images)))
        ]
        outputs = jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(images)], *parts)
        require_finite(int(np.sum(~is_finite(outputs))), what)
        return outputs

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], Outputs]:
        return tuned_jit(self.forward)


def batch_size_for(height: int, width: int) -> int:
    """A CPU is fastest when a batch stays in its cache, an accelerator when a batch is large."""
    pixels = 2**15 if jax.default_backend() == "cpu" else 2**21
    return max(4, 1 << max(0, (pixels // (height * width)).bit_length() - 1))


def classifier_for(model: Model, images: Images, aspect: Aspect | None = None) -> Classifier:
    """Our own models know their input format. Any other is taken to have that of `images`."""
    if not callable(model):
        raise InputError(
            f"The model must be callable; got a {type(model).__name__}. Open a model file with load_model."
        )
    if isinstance(model, LeNet5):
        own = model.preprocessing
        return Classifier(model, Preprocessing(*own.shape, aspect or own.aspect))
    height, width, channels = images.shape[1:]
    plain = Classifier(model, Preprocessing(height, width, channels, aspect or "stretch"))
    values = plain.outputs(images[:256], "the labelled images").logits
    if values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-2):
        return Classifier(model, plain.preprocessing, probabilities=True)
    return plain


def is_finite(outputs: Outputs) -> Bool[Array, " n"]:
    """Works on NumPy and JAX arrays alike."""
    checks = [(abs(each) < np.inf).reshape(len(each), -1).all(axis=1) for each in jax.tree.leaves(outputs)]
    return reduce(and_, checks)


def require_finite(failures: int, what: str) -> None:
    if failures:
        raise InputError(f"The model gave NaN or infinite logits or features for {failures:,} of {what}.")


def _checked_output(output: Any, name: str, count: int) -> Float[Array, "b ..."]:
    if not isinstance(output, jax.Array | np.ndarray):
        raise InputError(f"The model must return logits or (logits, features); got {type(output).__name__}.")
    if output.shape[:1] != (count,) or output.size == 0:
        raise InputError(f"The model returned {name} of shape {output.shape} for {count} images.")
    return jnp.asarray(output, jnp.float32)
