"""Rewrites a JAX function through its trace: to multiply in bfloat16, or to take its weights as arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import Array

_PRODUCTS = ("dot_general", "conv_general_dilated")

# Primitives that merely call another function, and the parameter that holds that function.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "remat2": "jaxpr"}


def in_bfloat16(function: Callable[[Array], Any], images: Array) -> Any:
    """Calls `function` with bfloat16 operands in its matrix products and convolutions.

    Sums and all other steps stay in float32, as do products inside the function's own loops and conditions.
    Casting the images would not do, since float32 weights would turn them back at the first layer.
    """
    return _replay(function, images, bfloat16=True)


def with_weights_as_arguments(
    function: Callable[[Array], Any], example: np.ndarray
) -> tuple[Callable[[Any, Array], Any], list[Array]]:
    """Splits `function` into a pure `apply(params, images)` and the arrays that it closes over."""

    def trace(images: Any) -> tuple[ClosedJaxpr, Any]:
        # Replaying inlines any nested `jit`, which exposes the arrays that it closes over.
        return jax.make_jaxpr(lambda batch: _replay(function, batch, bfloat16=False), return_shape=True)(
            images
        )

    weights = trace(example)[0].consts

    def apply(params: list[Array], images: Array) -> Any:
        # A trace is valid for one batch size and precision, so trace again. A constant that differs from the
        # first trace's depends on the batch size, so it is not a weight and is left alone.
        traced, shapes = trace(images)
        constants = list(traced.consts)
        for place, (constant, weight) in enumerate(zip(traced.consts, weights, strict=False)):
            if constant is weight or (
                not isinstance(constant, jax.Array) and np.array_equal(constant, weight)
            ):
                constants[place] = params[place]
        return jax.tree.unflatten(
            jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, constants, images)
        )

    return apply, jax.device_put(list(weights))


def _replay(function: Callable[[Array], Any], images: Array, bfloat16: bool) -> Any:
    traced, shapes = jax.make_jaxpr(lambda batch: function(batch), return_shape=True)(images)
    return jax.tree.unflatten(jax.tree.structure(shapes), _run(traced, [images], bfloat16))


def _run(traced: ClosedJaxpr | Jaxpr, arguments: Sequence[Any], bfloat16: bool) -> list[Any]:
    program, constants = (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, [])
    values = dict(zip([*program.constvars, *program.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for step in program.eqns:
        primitive, settings, inputs = step.primitive, step.params, [read(each) for each in step.invars]
        if primitive.name in _CALLS:
            results = _run(settings[_CALLS[primitive.name]], inputs, bfloat16)
        else:
            if bfloat16 and primitive.name in _PRODUCTS and all(each.dtype == jnp.float32 for each in inputs):
                inputs = [jnp.asarray(each, jnp.bfloat16) for each in inputs]
                result = step.outvars[0].aval.dtype  # type: ignore[union-attr]
                settings = {**settings, "precision": None, "preferred_element_type": result}
            results = primitive.bind(*inputs, **primitive.get_bind_params(settings))
            results = results if primitive.multiple_results else [results]
        values.update(zip(step.outvars, results, strict=True))
    return [read(each) for each in program.outvars]
