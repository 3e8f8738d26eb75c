"""The base class of the library's networks, and helpers for their weights."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.model import Answer, Model

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def standardised_as_imagenet(images: Float[Array, "n h w 3"]) -> Float[Array, "n h w 3"]:
    return (images - MEAN) / STD


def initial_layers(seed: int, shapes: Iterable[tuple[int, int]], gain: float) -> Arrays:
    """Draws random dense layers. It uses NumPy, since JAX would spend a second compiling for each shape."""
    rng, weights = np.random.default_rng(seed), {}
    for layer, shape in enumerate(shapes):
        weights[f"kernel{layer}"] = rng.standard_normal(shape, np.float32) * (gain / shape[0]) ** 0.5
        weights[f"bias{layer}"] = np.zeros(shape[1], np.float32)
    return weights


Module = TypeVar("Module", bound=nnx.Module)
Trained = TypeVar("Trained", bound="Network")


class Network(nnx.Module):
    """A classifier from `train`, `load_resnet` or `load_model`. It is a Flax NNX module.

    Call it on float32 N x H x W x C images in [0, 1] to get `(logits, features)`.

    Attributes:
        preprocessing: The height, width and channels of its input, and the rule for other aspect ratios.
        classes: The class names, in the order of the logits.
    """

    preprocessing: Preprocessing
    classes: tuple[str, ...]

    # JSON text, since a module's plain attributes must be hashable.
    _augmentation: str = "null"

    @property
    def augmentation(self) -> dict[str, Any] | None:
        """How the training images were augmented, or None if they were not.

        It holds the recipe, and each op's family, probability, range and label rule, in order.
        """
        return json.loads(self._augmentation)


def with_record(model: Trained, augmentation: dict[str, Any] | None) -> Trained:
    if augmentation is not None:
        model._augmentation = json.dumps(augmentation)
    return model


def weights_of(module: nnx.Module) -> dict[str, Any]:
    return nnx.traversals.flatten_mapping(nnx.to_pure_dict(nnx.state(module)), sep="/")


def with_weights(module: Module, weights: Arrays) -> Module:
    """A copy of `module`, which may come from `nnx.eval_shape`, with weights named as by `weights_of`."""
    structure, state = nnx.split(nnx.clone(module))
    nnx.replace_by_pure_dict(state, nnx.traversals.unflatten_mapping(jax.device_put(weights), sep="/"))
    return nnx.merge(structure, state)


def network_model(network: Network, preprocessing: Preprocessing | None = None) -> Model:
    """Wraps a network as a `Model`. By default it keeps the network's preprocessing."""
    structure, state = nnx.split(network)
    # A flat list is passed to compiled code much faster than Flax's nested state.
    weights, nesting = jax.tree.flatten(state)

    def apply(params: list[Array], images: Float[Array, "n h w c"]) -> Answer:
        return nnx.merge(structure, jax.tree.unflatten(nesting, params))(images)

    preprocessing = preprocessing or network.preprocessing
    return Model(apply, weights, preprocessing, class_names=network.classes, original=network)
