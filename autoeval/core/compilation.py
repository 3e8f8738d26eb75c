"""Compiler options for our JAX programs, and the command line's cache of compiled programs."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
import platformdirs

_CPU_OPTIONS = {
    # With these fusions, convolutions on few channels are several times slower on some processors.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # XLA stops at 256 bits unless told. A processor without wider registers ignores this.
    "xla_cpu_prefer_vector_width": 512,
}

_CACHE_BYTES = 2**30


def tuned_jit(function: Callable[..., Any], **settings: Any) -> jax.stages.Wrapped:
    """Wraps `jax.jit`, with compiler options that make programs faster on a CPU."""
    return jax.jit(function, compiler_options=_known_options(), **settings)


@cache
def _known_options() -> dict[str, Any]:
    """Returns the options that this JAX accepts. They are experimental, and an unknown one is an error."""
    known = {}
    for name, value in _CPU_OPTIONS.items() if jax.default_backend() == "cpu" else ():
        try:
            jax.jit(abs, compiler_options={name: value}).lower(np.float32(0)).compile()
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known


def use_cache() -> None:
    """Keeps compiled programs between runs. This changes JAX's settings, so only commands call it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("autoeval") / "compiled")
        )
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that cannot be read or written costs time and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
