"""Runs one job in several processes, through `jax.distributed`. With one process, nothing is sent."""

import json
import os
from collections.abc import Callable

import jax
import numpy as np
import safetensors.numpy
from jax.experimental import multihost_utils

from autoeval.core.errors import InputError
from autoeval.core.storage import Content, prefixed, under


def join_cluster() -> None:
    """Joins the other tasks of a Slurm step or the other hosts of a TPU pod, if there are any."""
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", os.environ.get("SLURM_NTASKS", "1")))
    # A batch script has the job's count of tasks too, but only `srun` starts them and lists their nodes.
    in_step = tasks > 1 and "SLURM_STEP_NODELIST" in os.environ
    if (
        in_step or "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    ) and not jax.distributed.is_initialized():
        jax.distributed.initialize()
        # The first exchange needs all processes to be ready at once, so do it before they drift apart.
        multihost_utils.sync_global_devices("joined")


def from_first(work: Callable[[], Content | None]) -> Content:
    """Runs `work` in the first process only, and returns its result in every process."""
    return from_all(work if jax.process_index() == 0 else lambda: None)[0]


def from_all(work: Callable[[], Content | None]) -> list[Content]:
    """Runs `work` in every process, and returns all the results.

    Bad input or a failed write in one process is raised in all of them, so that none is left waiting.
    """
    if jax.process_count() == 1:
        return [work() or Content({}, {})]
    try:
        description, arrays = work() or Content({}, {})
        header = {"description": description}
    except (InputError, OSError) as error:
        header, arrays = {"error": {"message": str(error), "input": isinstance(error, InputError)}}, {}
    arrays = {name: np.asarray(array, order="C") for name, array in prefixed("array", arrays).items()}
    message = safetensors.numpy.save(
        {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    )
    return [_unpack(each) for each in _all_gather(message)]


def _all_gather(message: bytes) -> list[bytes]:
    sizes = multihost_utils.process_allgather(np.int32(len(message)))
    # Each new length needs another compilation, so messages are padded to a power of two.
    padded = np.frombuffer(message.ljust(1 << int(sizes.max()).bit_length(), b"\0"), np.uint8)
    rows = multihost_utils.process_allgather(padded)
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def _unpack(message: bytes) -> Content:
    arrays = safetensors.numpy.load(message)
    header = json.loads(arrays["header"].tobytes())
    if error := header.get("error"):
        raise (InputError if error["input"] else OSError)(error["message"])
    return Content(header["description"], under("array", arrays))
