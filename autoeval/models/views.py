"""Runs a model on views: slightly changed copies of each image, which should not change a prediction."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.data.preprocessing import Preprocessing
from autoeval.models.logits import ClassScores, as_logits
from autoeval.models.model import Model, split_answer
from autoeval.models.outputs import Outputs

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
