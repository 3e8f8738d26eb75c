"""Traces a JAX function: whether that is safe, and to multiply in bfloat16 or pass its weights in."""

import gc
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import Array

_STATEFUL_LIBRARIES = {"keras": "Keras", "tf_keras": "Keras", "tensorflow": "TensorFlow", "torch": "PyTorch"}
# These libraries are not searched: their functions are pure, but their caches change with every call.
_PURE_LIBRARIES = ("jax", "jaxlib", "numpy", "logging", "typing")
_MOST_OBJECTS = 100_000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def stateful_library(function: Callable[..., Any]) -> str | None:
    """Returns "Keras", "TensorFlow" or "PyTorch" if `function` is, or refers to, a model of that library."""
    for held in filter(callable, held_by(function)):
        for kind in type(held).__mro__:
            if name := _STATEFUL_LIBRARIES.get(_library_of(kind)):
                return name
    return None


def replaces_arrays(function: Callable[[Any], Any], images: Any) -> bool:
    """Whether `function` holds other arrays after a call than before it."""

    def arrays() -> dict[int, Any]:
        return {id(held): held for held in held_by(function) if isinstance(held, jax.Array | np.ndarray)}

    before = arrays()
    function(images)
    return arrays().keys() != before.keys()


def held_by(function: Any) -> Iterator[Any]:
    """Yields all that `function` reaches through closures, globals, methods and attributes, nearest first."""
    found, seen = [function], {id(function)}
    for held in found:
        yield held
        new = {id(part): part for part in _parts_of(held) if id(part) not in seen}
        if len(found) + len(new) <= _MOST_OBJECTS:
            found += new.values()
            seen |= new.keys()


def _parts_of(held: Any) -> list[Any]:
    is_code = inspect.isfunction(held) or inspect.isclass(held)
    if inspect.ismodule(held) or _library_of(held if is_code else type(held)) in _PURE_LIBRARIES:
        return []
    if inspect.isclass(held):
        # A library's methods would lead through all of that library. Its models' state is on their instances.
        return [] if _is_installed(held) else [*vars(held).values(), *held.__bases__]
    if not inspect.isfunction(held):
        return gc.get_referents(held)
    names = set(_names_in(held.__code__))
    named = [held.__globals__[name] for name in names if name in held.__globals__]
    for each in named:  # The list grows, so that `package.module.net` is found too.
        if inspect.ismodule(each) and not _is_installed(each):
            new = [vars(each)[name] for name in names & vars(each).keys()]
            named += [value for value in new if not any(value is other for other in named)]
    return [*named, held.__closure__, held.__defaults__, held.__kwdefaults__]


def _names_in(code: CodeType) -> Iterator[str]:
    """Yields the globals and attributes that code names, also in its comprehensions and inner functions."""
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _is_installed(code: type | ModuleType) -> bool:
    """Whether a class or module is Python's own or an installed library's, and so not the user's."""
    module = inspect.getmodule(code)
    is_built_in = getattr(module, "__name__", None) in sys.builtin_module_names
    is_ours = _library_of(code) == "autoeval"
    return is_built_in or is_ours or str(getattr(module, "__file__", "")).startswith(_INSTALLED)


def _library_of(code: Any) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]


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
        primitive, settings, inputs = step.primitive, step.params, [read(invar) for invar in step.invars]
        if primitive.name in _CALLS:
            results = _run(settings[_CALLS[primitive.name]], inputs, bfloat16)
        else:
            if (
                bfloat16
                and primitive.name in _PRODUCTS
                and all(given_input.dtype == jnp.float32 for given_input in inputs)
            ):
                inputs = [jnp.asarray(given_input, jnp.bfloat16) for given_input in inputs]
                result = step.outvars[0].aval.dtype  # type: ignore[union-attr]
                settings = {**settings, "precision": None, "preferred_element_type": result}
            results = primitive.bind(*inputs, **primitive.get_bind_params(settings))
            results = results if primitive.multiple_results else [results]
        values.update(zip(step.outvars, results, strict=True))
    return [read(outvar) for outvar in program.outvars]
