"""The device and its compiler: every choice between a CPU and an accelerator starts here."""

import os
import platform
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import platformdirs

from autoeval.core.version import __version__

# Tests and the benchmark set this, to take the accelerator's path on a CPU.
pretended_memory: int | None = None

# For an accelerator that does not report its memory.
_LEAST_MEMORY = 2**33

# How JAX, PyTorch, TensorFlow and ONNX Runtime word it.
_OUT_OF_MEMORY = ("out of memory", "resource_exhausted", "oom when allocating", "failed to allocate memory")


def accelerator_memory() -> int | None:
    """Returns the bytes that one accelerator has for JAX, or None on a CPU."""
    return pretended_memory or _real_memory()


def on_cpu() -> bool:
    return accelerator_memory() is None


@cache
def _real_memory() -> int | None:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit", _LEAST_MEMORY)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, says that memory ran out."""
    if error is None:
        return False
    says_so = isinstance(error, MemoryError) or any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    return says_so or is_out_of_memory(error.__cause__)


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


def environment() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("jax", "numpy", "scikit-learn")}
    versions = {"autoeval": __version__, **libraries, "python": platform.python_version()}
    return {"versions": versions, "hardware": hardware()}


def hardware() -> str:
    devices = jax.local_devices()
    accelerators = "" if devices[0].platform == "cpu" else f" and {len(devices)} x {devices[0].device_kind}"
    return f"{os.cpu_count()} {platform.machine()} cores{accelerators}"
