"""Runs the user's model together with the companion, the encoder, a second model and the views."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
from jaxtyping import Array, Float

from autoeval.data.images import Images
from autoeval.models.batching import Batching
from autoeval.models.model import Model
from autoeval.models.outputs import Outputs

# The models of one evaluator, by name. All take the same images.
Models = Mapping[str, Model]

MAIN, COMPANION, ENCODER, SECOND, VIEWS = "model", "companion", "encoder", "second_model", "views"


def forward_all(models: Models, weights: dict[str, Any], images: Float[Array, "b h w c"]) -> Outputs:
    """Runs JAX models under `jit`. Returns the main one's outputs, with the rest in `Outputs.others`."""
    return join_outputs({name: model.forward(weights[name], images) for name, model in models.items()})


def run_all(models: Models, weights: dict[str, Any], images: Any) -> Outputs:
    """Does the same outside `jit`, so models on the host can run too. The outputs stay on the device."""
    on_device = images if all(model.on_host for model in models.values()) else jax.device_put(images)
    return join_outputs(
        {
            name: model.compiled(model.argument_for(images), images)
            if model.on_host
            else model.compiled(weights[name], on_device)
            for name, model in models.items()
        }
    )


def outputs_of(models: Models, images: Images, what: str) -> Outputs:
    """Runs each model in turn on all the images. `what` names the images in errors."""
    return join_outputs({name: model.outputs(images, what) for name, model in models.items()})


def weights_on(device: Any, models: Models) -> dict[str, Any]:
    """Puts the models' weights on a device. None is the default device."""
    return jax.device_put({name: model.params for name, model in models.items()}, device)


def output_shapes(models: Models) -> Outputs:
    """The shapes of what `forward_all` returns for one batch."""
    size = batching_model(models).batch_size
    shapes = join_outputs({name: model.output_shapes for name, model in models.items()})
    return jax.tree.map(lambda each: jax.ShapeDtypeStruct((size, *each.shape[1:]), each.dtype), shapes)


def batched_together(models: Models, batching: Batching) -> Models:
    return {
        name: model if model.batching is batching else replace(model, batching=batching)
        for name, model in models.items()
    }


def batching_model(models: Models) -> Model:
    """Returns the model that sets the batch size: one on the host if there is any, and else the main one."""
    return next((model for model in models.values() if model.on_host), models[MAIN])


def join_outputs(outputs: dict[str, Outputs]) -> Outputs:
    others: dict[str, Array] = {}
    for name in sorted(outputs.keys() - {MAIN}):
        others |= {name: outputs[name].logits, f"{name}_features": outputs[name].features}
    return replace(outputs[MAIN], others=others)
