"""Finds the state that a user's model holds. Tracing such a model would leave tracers in its place."""

import gc
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

import jax
import numpy as np

_STATEFUL_LIBRARIES = {"keras": "Keras", "tf_keras": "Keras", "tensorflow": "TensorFlow", "torch": "PyTorch"}
# These libraries are not searched: their functions are pure, but their caches change with every call.
_PURE_LIBRARIES = ("jax", "jaxlib", "numpy", "logging", "typing")
_MOST_OBJECTS = 100_000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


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
    """Yields all that `function` reaches through closures, globals, methods and attributes, nearest first."""
    found, seen = [function], {id(function)}
    for held in found:
        yield held
        new = {id(each): each for each in _parts_of(held) if id(each) not in seen}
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
    return is_built_in or str(getattr(module, "__file__", "")).startswith(_INSTALLED)


def _library_of(code: Any) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]
