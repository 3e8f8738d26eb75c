"""Runs one job in several processes, through `jax.distributed`. With one process, nothing is sent.

Messages go through JAX's coordinator, and not from device to device. A process can then wait for any length
of time, and GPUs need not see each other. If a process dies, the coordinator stops the others.
"""

import itertools
import json
import logging
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import safetensors.numpy

# JAX has no public way to its detection of pods, or to its coordinator.
from jax._src.clusters import GceTpuCluster, GkeTpuCluster
from jax._src.distributed import global_state

from autoeval.core.errors import InputError
from autoeval.core.storage import Content, prefixed, under

_TWO_WEEKS = 14 * 24 * 3600 * 1000  # In milliseconds.

_exchanges = itertools.count()
_log = logging.getLogger("autoeval")


def join_cluster() -> None:
    """Joins the other tasks of a Slurm step or the other hosts of a TPU pod, if there are any.

    It must come before JAX does any work, and so before the user's code is imported.
    """
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", os.environ.get("SLURM_NTASKS", "1")))
    # A batch script has the job's count of tasks too, but only `srun` starts them and lists their nodes.
    in_step = tasks > 1 and "SLURM_STEP_NODELIST" in os.environ
    if in_step and "SLURM_PTY_PORT" in os.environ:
        _log.warning("Only this task of `srun --pty` has a terminal, so it works alone. Try `srun autoeval`.")
        return
    if not jax.distributed.is_initialized() and (
        in_step or GkeTpuCluster.is_env_present() or GceTpuCluster.is_env_present()
    ):
        _log.info("Joining the job's other processes, which must all run this command.")
        jax.distributed.initialize(local_device_ids=_own_gpus())
        jax.devices()  # The processes describe their devices to each other, which has a deadline.


def _own_gpus() -> list[int] | None:
    """Numbers the GPUs that this task alone sees. With None, JAX gives a node's n-th task its n-th GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    if not visible or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    count = len(visible.split(","))
    return list(range(count)) if count == 1 or os.environ.get("SLURM_GPUS_PER_TASK") else None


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
    return [_unpack(part) for part in _exchange(message)]


def _exchange(message: bytes) -> list[bytes]:
    coordinator: Any = global_state.client
    number, own = next(_exchanges), jax.process_index()
    coordinator.key_value_set_bytes(f"autoeval/{number}/{own}", message)
    messages = [
        coordinator.blocking_key_value_get_bytes(f"autoeval/{number}/{process}", _TWO_WEEKS)
        for process in range(jax.process_count())
    ]
    # Every process has sent this message, so all have read the one before.
    coordinator.key_value_delete(f"autoeval/{number - 1}/{own}")
    return messages


def _unpack(message: bytes) -> Content:
    arrays = safetensors.numpy.load(message)
    header = json.loads(arrays["header"].tobytes())
    if error := header.get("error"):
        raise (InputError if error["input"] else OSError)(error["message"])
    return Content(header["description"], under("array", arrays))
