"""Finds the state that a user's model holds. Tracing such a model would leave tracers in its place."""

import gc
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

_STATEFUL_LIBRARIES = {"keras": "Keras", "tf_keras": "Keras", "tensorflow": "TensorFlow", "torch": "PyTorch"}
# These libraries are not searched: their functions are pure, but their caches change with every call.
_PURE_LIBRARIES = ("jax", "jaxlib", "numpy", "logging")
_MOST_OBJECTS = 100_000


def stateful_library(function: Callable[..., Any]) -> str | None:
    """Returns "Keras", "TensorFlow" or "PyTorch" if `function` is, or refers to, a model of that library."""
    for held in filter(callable, _held_by(function)):
        for kind in type(held).__mro__:
            if name := _STATEFUL_LIBRARIES.get(_library_of(kind)):
                return name
    return None


def replaces_arrays(function: Callable[[Any], Any], images: Any) -> bool:
    """Whether `function` holds other arrays after a call than before it."""

    def arrays() -> dict[int, Any]:
        return {id(held): held for held in _held_by(function) if isinstance(held, jax.Array | np.ndarray)}

    before = arrays()
    function(images)
    return arrays().keys() != before.keys()


def _held_by(function: Callable[..., Any]) -> Iterator[Any]:
    """Yields all that `function` can reach through closures, globals and attributes, nearest first."""
    found, seen = [function], {id(function)}
    for held in found:
        yield held
        new = {id(each): each for each in _parts_of(held) if id(each) not in seen}
        if len(found) + len(new) <= _MOST_OBJECTS:
            found += new.values()
            seen |= new.keys()


def _parts_of(held: Any) -> list[Any]:
    is_function = inspect.isfunction(held)
    if (
        inspect.ismodule(held)
        or inspect.isclass(held)
        or _library_of(held if is_function else type(held)) in _PURE_LIBRARIES
    ):
        return []
    if not is_function:
        return gc.get_referents(held)
    named = [held.__globals__[name] for name in held.__code__.co_names if name in held.__globals__]
    return [*named, held.__closure__, held.__defaults__, held.__kwdefaults__]


def _library_of(code: Any) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]
