"""`autoeval fit` in real processes: on virtual devices, as Slurm tasks on loopback, and killed."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import autoeval
from autoeval.metaset.table import select_rows

pytestmark = pytest.mark.slow

# With the four unshifted sets, a count that neither two processes nor four devices divide.
SETS = 43

COMMAND = """
import signal
import autoeval.cli
# A shell that runs the tests in the background makes them ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
autoeval.cli.main()
"""

# The command's first half. The estimators take most of a small fit's time, and are not read here.
SETS_ALONE = """
import logging, sys
import autoeval
from autoeval.core.cluster import join_cluster
from autoeval.core.devices import use_cache
logging.basicConfig()
logging.getLogger("autoeval").setLevel(logging.INFO)
use_cache()
join_cluster()
given = dict(zip(sys.argv[2::2], sys.argv[3::2]))
made = autoeval.make_metaset(
    given["--model"],
    given["--labelled"],
    recipe=given["--recipe"],
    sets=int(given["--sets"]),
    set_size=int(given["--set-size"]),
    metaset=given["--out"] + ".metaset",
)
print(len(made.table), "rows")
"""


@pytest.fixture(scope="module")
def start(tmp_path_factory, lenet, seed_set):
    inputs = tmp_path_factory.mktemp("inputs")
    autoeval.save_model(lenet, inputs / "model")
    np.savez(inputs / "seed.npz", images=seed_set[0], labels=seed_set[1])

    def started(folder, *flags, sets=SETS, script=SETS_ALONE, **environment):
        line = [
            sys.executable,
            "-c",
            script,
            "fit",
            "--model",
            inputs / "model",
            "--labelled",
            inputs / "seed.npz",
        ]
        line += ["--out", folder / "e", "--recipe", "paper", "--sets", str(sets), "--set-size", "100", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(line, env=os.environ | environment, text=True, **pipes)

    return started


def finish(process, status=0):
    try:
        printed, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in errors, errors
    return printed, errors


def table_in(folder):
    return autoeval.load_metaset(folder / "e.metaset").table


@pytest.fixture(scope="module")
def one_device(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    finish(start(folder))
    return table_in(folder)


def slurm_tasks(count):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": str(count)}
    shared |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    return [shared | {"SLURM_PROCID": str(task), "SLURM_LOCALID": str(task)} for task in range(count)]


def test_four_devices_give_the_same_table(start, one_device, tmp_path, assert_same_table):
    _, errors = finish(start(tmp_path, JAX_NUM_CPU_DEVICES="4"))
    assert "on 4 devices" in errors
    assert_same_table(table_in(tmp_path), one_device, 1e-5)


def test_two_processes_go_on_from_stored_sets_to_the_same_table(
    start, one_device, tmp_path, assert_same_table
):
    for sets in (5, SETS):
        # The second has another folder, as on a host that shares no disk with the first.
        tasks = zip((tmp_path, tmp_path / "other"), slurm_tasks(2), strict=True)
        processes = [start(folder, sets=sets, JAX_NUM_CPU_DEVICES="2", **task) for folder, task in tasks]
        (first, errors), (second, _) = [finish(process) for process in processes]
    assert "Reusing 5 stored sets" in errors and "38 sets on 4 devices" in errors
    assert f"{SETS + 4} rows" in first and f"{SETS + 4} rows" in second
    assert not (tmp_path / "other").exists()
    assert_same_table(table_in(tmp_path), one_device, 1e-5)


def test_processes_with_different_settings_both_stop(start, tmp_path):
    processes = [
        start(tmp_path, "--seed", task["SLURM_PROCID"], script=COMMAND, **task) for task in slurm_tasks(2)
    ]
    for process in processes:
        assert "Error: Process 1 differs from process 0 in: seed." in finish(process, status=1)[1]


def test_a_killed_or_interrupted_fit_goes_on_without_compiling(
    start, one_device, tmp_path, assert_same_table
):
    for stop, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        pieces = len(list(tmp_path.glob("*/sets_*")))
        process = start(tmp_path, sets=100_000, script=COMMAND)
        while len(list(tmp_path.glob("*/sets_*"))) < pieces + 2 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
        finish(process, status)
    (scratch := tmp_path / "e.metaset" / f".{'0' * 32}.safetensors").touch()

    _, errors = finish(start(tmp_path, JAX_EXPLAIN_CACHE_MISSES="true", JAX_LOG_COMPILES="true"))
    assert "Persistent compilation cache hit for 'jit_draw_images'" in errors
    assert "PERSISTENT COMPILATION CACHE MISS" not in errors and not scratch.exists()
    table = table_in(tmp_path)
    assert_same_table(select_rows(table, np.isin(table.numbers, one_device.numbers)), one_device)


# JAX's deadline for all processes to end, shortened from five minutes. The first process outlasts it.
SLOW_SAVING = """
import functools, time
from unittest.mock import patch
import jax
import autoeval.cli, autoeval.cli.fitting
jax.distributed.initialize = functools.partial(jax.distributed.initialize, shutdown_timeout_seconds=3)
with patch("autoeval.cli.fitting._save_and_show", lambda state, out: time.sleep(8) or print("saved")):
    autoeval.cli.main()
"""


def test_the_others_wait_while_the_first_process_works_alone(start, tmp_path):
    processes = [start(tmp_path, script=SLOW_SAVING, **task) for task in slurm_tasks(2)]
    assert [finish(process)[0].count("saved") for process in processes] == [1, 0]
