"""What the engine needs to know of the device. Every choice between a CPU and an accelerator starts here."""

from functools import cache

import jax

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
