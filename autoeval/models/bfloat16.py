"""Runs any JAX model with bfloat16 operands in its matrix products and convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import Array

_PRODUCTS = ("dot_general", "conv_general_dilated")

# Primitives that only call the function in this parameter.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "remat2": "jaxpr"}


def in_bfloat16(model: Callable[[Array], Any], images: Array) -> Any:
    """Sums and all other steps stay in float32, as do products inside the model's own loops and conditions.

    Casting the images would not do: a model's float32 weights turn them back at its first layer.
    """
    traced, shapes = jax.make_jaxpr(lambda batch: model(batch), return_shape=True)(images)
    return jax.tree.unflatten(jax.tree.structure(shapes), _run(traced, [images]))


def _run(traced: ClosedJaxpr | Jaxpr, arguments: Sequence[Any]) -> list[Any]:
    program, constants = (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, [])
    values = dict(zip([*program.constvars, *program.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for step in program.eqns:
        primitive, settings, inputs = step.primitive, step.params, [read(each) for each in step.invars]
        if primitive.name in _CALLS:
            results = _run(settings[_CALLS[primitive.name]], inputs)
        else:
            if primitive.name in _PRODUCTS and all(each.dtype == jnp.float32 for each in inputs):
                inputs = [jnp.asarray(each, jnp.bfloat16) for each in inputs]
                result = step.outvars[0].aval.dtype  # type: ignore[union-attr]
                settings = {**settings, "precision": None, "preferred_element_type": result}
            results = primitive.bind(*inputs, **settings)
            results = results if primitive.multiple_results else [results]
        values.update(zip(step.outvars, results, strict=True))
    return [read(each) for each in program.outvars]
