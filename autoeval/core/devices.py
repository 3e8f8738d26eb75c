"""The device and its compiler: every choice between a CPU and an accelerator starts here."""

import math
import os
import platform
import re
import shutil
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

import jax
import numpy as np
import platformdirs
from jax._src.core import trace_ctx  # JAX has no public way to tell whether it is tracing.

from autoeval.core.errors import report_guess
from autoeval.core.version import __version__

# Tests and the benchmark set this, to take the accelerator's path on a CPU.
pretended_memory: int | None = None

# For an accelerator that does not report its memory.
_LEAST_MEMORY = 2**33

# How JAX, PyTorch, TensorFlow, ONNX Runtime and the libraries of CUDA and ROCm word it.
_OUT_OF_MEMORY = re.compile(
    "out.?of.?memory|resource_exhausted|oom when allocating|failed to allocate|alloc(ation)?_?failed",
    re.IGNORECASE,
)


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


# A CPU is fastest on images that fit its cache.
PIXELS_IN_A_CACHE = 2**15


def piece_size(count: int, height: int, width: int) -> int:
    """How many of `count` images to shift at once. A CPU cuts them evenly, and an accelerator not at all."""
    most = max(1, PIXELS_IN_A_CACHE // (height * width)) if on_cpu() else count
    return math.ceil(count / math.ceil(count / most))


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, says that memory ran out."""
    if error is None:
        return False
    says_so = isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
    return says_so or is_out_of_memory(error.__cause__)


_CACHE_BYTES = 2**30


# Compiler options for a CPU, by the kind of work. XLA stops at 256 bits unless told, and a processor without
# wider registers ignores that option.
Work = Literal["products", "convolutions", "pixels", "small steps"]
_WIDE = {"xla_cpu_prefer_vector_width": 512}
_UNFUSED = {"xla_cpu_experimental_ynn_fusion_type": ""}
_LESS_OPTIMISED = {"xla_backend_optimization_level": 1}
_CPU_OPTIONS: dict[Work, dict[str, Any]] = {
    # YNNPACK's fusions multiply bfloat16 nearly twice as fast as float32.
    "products": _WIDE,
    # With them, convolutions on few channels are several times slower on some processors.
    "convolutions": _WIDE | _UNFUSED,
    # Shifts run no faster if LLVM optimises more, and take twice as long to compile.
    "pixels": _WIDE | _UNFUSED | _LESS_OPTIMISED,
    # These take longer to compile than to run. The older emitters, where JAX still has them, compile sooner.
    "small steps": _WIDE | _UNFUSED | _LESS_OPTIMISED | {"xla_cpu_use_fusion_emitters": False},
}


def tuned_jit(
    function: Callable[..., Any], work: Work = "small steps", **settings: Any
) -> Callable[..., Any]:
    """Wraps `jax.jit`, with the compiler options that suit the work on a CPU. It starts no device.

    Inside a JAX transformation, the options are those of the outer program.
    """

    @cache
    def program(is_outermost: bool, is_unoptimised: bool) -> jax.stages.Wrapped:
        options = _CPU_OPTIONS[work].items() if is_outermost and jax.default_backend() == "cpu" else ()
        kept = {
            name: value
            for name, value in options
            if _is_known(name, value) and not (is_unoptimised and name in _LESS_OPTIMISED)
        }
        return jax.jit(function, compiler_options=kept, **settings)

    def call(*arguments: Any) -> Any:
        is_unoptimised = getattr(jax.config, "jax_disable_most_optimizations", False)
        return program(trace_ctx.is_top_level(), is_unoptimised)(*arguments)

    return call


@cache
def _is_known(name: str, value: Any) -> bool:
    """Whether this JAX accepts an option. They are experimental, and an unknown one is an error."""
    try:
        jax.jit(lambda number: number, compiler_options={name: value}).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def use_cache() -> None:
    """Keeps compiled programs between runs. This changes JAX's settings, so only commands call it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("autoeval") / "compiled")
        )
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that cannot be read or written costs time and nothing else. XLA's own would be fatal on a GPU.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def environment() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("jax", "numpy", "scikit-learn")}
    versions = {"autoeval": __version__, **libraries, "python": platform.python_version()}
    return {"versions": versions, "hardware": hardware()}


def hardware() -> str:
    devices = jax.local_devices()
    accelerators = "" if devices[0].platform == "cpu" else f" and {len(devices)} x {devices[0].device_kind}"
    return f"{os.cpu_count()} {platform.machine()} cores{accelerators}"


def state_devices() -> None:
    """Says where the work will run, so that an idle GPU does not go unnoticed."""
    is_idle = (
        jax.default_backend() == "cpu" and shutil.which("nvidia-smi") and not os.environ.get("JAX_PLATFORMS")
    )
    remedy = " This machine has NVIDIA's driver, but JAX finds no GPU: install the extra `cuda`." * bool(
        is_idle
    )
    report_guess(f"JAX runs on {hardware()}.{remedy}")


def in_full_precision() -> AbstractContextManager[Any]:
    """Makes float32 products exact, which on an accelerator they are not, unless the user has told JAX so."""
    return jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"] or "highest")


def own_gpu() -> int:
    """Numbers this process's GPU among the visible ones: JAX's, or else that of its Slurm task."""
    if (device := jax.local_devices()[0]).platform == "gpu":
        return device.local_hardware_id
    return int(os.environ.get("SLURM_LOCALID", 0)) % len(
        os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    )
