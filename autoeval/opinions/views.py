"""The model's own answers on views: slightly changed copies of an image, which keep its class."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from autoeval.core.arrays import at_classes, softmax
from autoeval.core.storage import Content, PathLike
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.representation import Clean, numpy_representation
from autoeval.methods.signals import SignalGroup
from autoeval.methods.tuning import Tuning
from autoeval.models.model import Model, split_answer
from autoeval.models.outputs import ClassScores, Outputs, as_logits
from autoeval.opinions.opinion import FitContext, Opinion
from autoeval.shifts.sampler import Sampler

VIEWS = "views"


def _signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any, tuning: Tuning) -> dict[str, Array]:
    probabilities = softmax(outputs.others[VIEWS] / state["temperature"])
    return {"views": at_classes(probabilities.mean(axis=1), predicted)}


class Views(Opinion):
    """It costs four more forward passes, so it runs only if a representation requires it."""

    name, title, signals = VIEWS, "Changed views", SignalGroup(_signals, ("views",))

    def open(self, given: Any, context: FitContext) -> Model | None:
        return on_views(context.model) if VIEWS in context.required else None

    def observe(self, model: Model, sampler: Sampler, clean: Clean, tuning: Tuning) -> Clean:
        """It takes no part in the joint table, since it shares the model's mistakes."""
        return clean

    def unpack(self, content: Content, main: Model, given: Any, path: PathLike) -> Model:
        return on_views(main)


def _effective_invariance(outputs: Outputs, state: Any) -> Float[Array, " n"]:
    """Scores how well each prediction survives small changes to the image, averaged over the views.

    A view scores the geometric mean of the two confidences if it keeps the predicted class, and otherwise 0.
    """
    plain, views = softmax(outputs.logits)[:, None], softmax(outputs.others[VIEWS])
    kept = plain.argmax(axis=2) == views.argmax(axis=2)
    return (kept * (plain.max(axis=2) * views.max(axis=2)) ** 0.5).mean(axis=1)


INVARIANCE = numpy_representation("invariance", _effective_invariance, reduce="mean", requires=[VIEWS])


# How far two of the views move the image, and how much the third cuts from each edge.
_SHARE_OF_THE_SIDE = 1 / 14


def on_views(model: Model) -> Model:
    """Returns a model whose N x 4 x K logits are the logits of `model` on each of the four views."""

    def scores_of(params: Any, view: Any) -> Any:
        return split_answer(model.apply(params, view), len(view))[0]

    def on_device(params: Any, images: Float[Array, "n h w c"]) -> Array:
        return jax.lax.map(partial(scores_of, params), views_of(images)).swapaxes(0, 1)

    def on_host(params: Any, images: Float[Array, "n h w c"]) -> Array:
        return jnp.stack([scores_of(params, view) for view in jax.jit(views_of)(images)], axis=1)

    apply = on_host if model.on_host else on_device
    return replace(model, apply=apply, output=_ScoresByView(model.output.probabilities))


@dataclass(frozen=True)
class _ScoresByView(ClassScores):
    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        """Reads the logits only. The features of four views would be large, and nothing uses them."""
        logits = as_logits(scores.reshape(-1, *scores.shape[2:]), self.probabilities)
        return Outputs(logits.reshape(*scores.shape[:2], -1), jnp.zeros((len(scores), 0), jnp.float32))


def views_of(images: Float[Array, "n h w c"]) -> Float[Array, "4 n h w c"]:
    """Returns four views: moved up and left, moved down and right, enlarged, and at full contrast."""
    _, height, width, _ = images.shape
    down, across = (max(1, round(side * _SHARE_OF_THE_SIDE)) for side in (height, width))
    padded = jnp.pad(images, ((0, 0), (down, down), (across, across), (0, 0)), mode="edge")
    enlarged = jax.image.resize(images[:, down:-down, across:-across], images.shape, "linear")
    low, high = images.min(axis=(1, 2, 3), keepdims=True), images.max(axis=(1, 2, 3), keepdims=True)
    stretched = jnp.where(high > low, (images - low) / jnp.maximum(high - low, 1e-12), images)
    return jnp.stack([padded[:, 2 * down :, 2 * across :], padded[:, :height, :width], enlarged, stretched])
