"""Transfer learning for a pretrained ResNet. Images are read as needed, so they need not fit in memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.data.images import Indices
from autoeval.data.labels import Labels
from autoeval.data.sampling import sample_order
from autoeval.io.sources import ImageSource
from autoeval.models.network import network_model, weights_of, with_weights
from autoeval.models.optimisation import Augment, run_optimiser, schedule, shuffled_batches, train_network
from autoeval.models.resnet import ResNet

FINE_TUNING_BATCH_SIZE = 32

# The learning rate, relative to the size of each filter's weights.
_FINE_TUNING_RATE = 3e-3


class ExtractedFeatures(NamedTuple):
    """The indices, labels and features of the images that could be read."""

    indices: Indices
    labels: Labels
    features: Float[np.ndarray, "n d"]


class _Head(nnx.Module):
    def __init__(self, features: int, classes: int) -> None:
        self.kernel, self.bias = nnx.Param(jnp.zeros((features, classes))), nnx.Param(jnp.zeros(classes))

    def __call__(self, features: Float[Array, "n d"]) -> tuple[Float[Array, "n k"], Float[Array, "n d"]]:
        return features @ self.kernel[...] + self.bias[...], features


def extract_features(
    model: ResNet, source: ImageSource, indices: Indices, labels: Labels
) -> ExtractedFeatures:
    classifier = network_model(model)
    parts = [
        (read, classifier.run(batch).features[: len(read)])
        for read, batch in classifier.batches(source, indices)
    ]
    read, features = (
        map(np.concatenate, zip(*parts, strict=True)) if parts else (indices[:0], np.zeros((0, 0)))
    )
    return ExtractedFeatures(read, labels[np.isin(indices, read)], features)


def features_of_copies(
    model: ResNet, source: ImageSource, indices: Indices, labels: Int[np.ndarray, " n"], shift: Augment
) -> tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"]]:
    """Returns the features and label of one shifted copy of each image. `indices` must be sorted."""
    classifier, parts = network_model(model), []
    # Shuffle, because neighbouring images share their shifts and files are often sorted by class.
    for number, (read, batch) in enumerate(classifier.batches(source, indices[sample_order(len(indices))])):
        images, new_labels = shift(
            (batch, np.resize(labels[np.searchsorted(indices, read)], len(batch))), number
        )
        parts.append((classifier.run(images).features[: len(read)], new_labels[: len(read)]))
    features, new_labels = map(np.concatenate, zip(*parts, strict=True))
    return features, new_labels


def with_new_head(
    model: ResNet,
    classes: tuple[str, ...],
    features: Float[np.ndarray, "n d"],
    labels: Int[np.ndarray, " n"],
    epochs: int,
    key: PRNGKeyArray,
    balanced: bool,
) -> ResNet:
    """Trains a new head on standardised features, and folds the standardisation into its weights."""
    centre, scale = features.mean(axis=0), max(float(features.var(axis=0).mean()), 1e-12) ** 0.5
    head = train_network(
        _Head(len(centre), len(classes)), (features - centre) / scale, labels, epochs, key, balanced
    )
    kernel = np.asarray(head.kernel[...]) / scale
    weights = weights_of(model) | {"head/kernel": kernel, "head/bias": head.bias[...] - centre @ kernel}
    blank = nnx.eval_shape(lambda: ResNet(model.preprocessing, classes, model.layout, nnx.Rngs(0)))
    return with_weights(blank, weights)


def fine_tuned(
    model: ResNet,
    source: ImageSource,
    indices: Indices,
    labels: Int[np.ndarray, " n"],
    epochs: int,
    key: PRNGKeyArray,
    balanced: bool,
    augment: Augment | None,
) -> ResNet:
    """Trains every layer. Batch normalisation's statistics stay frozen, and `indices` must be sorted."""
    batches = shuffled_batches(labels, epochs, FINE_TUNING_BATCH_SIZE, key, balanced)
    blocks = source.batches(indices[batches.ravel()], model.preprocessing, batches.shape[1])
    examples = (
        (images, np.resize(labels[np.searchsorted(indices, read)], len(images))) for read, images in blocks
    )
    optimiser = optax.chain(optax.adam(schedule(_FINE_TUNING_RATE, len(batches))), _relative_to_filters())
    return run_optimiser(model, optimiser, examples, len(batches), augment)


def _relative_to_filters() -> optax.GradientTransformation:
    """Scales each update by the size of its filter's weights.

    Folding batch normalisation leaves filters that differ by orders of magnitude, but Adam's steps do not.
    """

    def scaled(update: Array, weight: Array) -> Array:
        others = tuple(range(weight.ndim - 1)) or None
        return update * jnp.sqrt(jnp.mean(weight**2, axis=others, keepdims=True))

    return optax.stateless(lambda updates, weights: jax.tree.map(scaled, updates, weights))
