import sys
from types import SimpleNamespace

import jax
import pytest

from autoeval.cli import main
from autoeval.core import cluster
from autoeval.core.cluster import join_cluster
from autoeval.core.devices import own_gpu


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "5"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        # All tasks see all GPUs, so JAX shares them out.
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
    ],
)
def test_a_slurm_task_takes_the_gpus_that_it_alone_sees(monkeypatch, environment, gpus):
    step = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_NTASKS": "4",
        "SLURM_LOCALID": "3",
    }
    for name, value in (step | environment).items():
        monkeypatch.setenv(name, value)
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: calls.append(settings))
    join_cluster()
    assert calls == [{"local_device_ids": gpus}]


@pytest.fixture
def joined(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: calls.append(settings))
    return calls


STEP = {"SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": "4"}


@pytest.mark.parametrize("kind", ["GceTpuCluster", "GkeTpuCluster"])
def test_a_pod_is_joined_if_jax_detects_one(monkeypatch, joined, kind):
    join_cluster()
    assert not joined
    monkeypatch.setattr(getattr(cluster, kind), "is_env_present", lambda: True)
    join_cluster()
    assert len(joined) == 1


def test_an_interactive_task_works_alone_and_says_so(monkeypatch, joined, caplog):
    for name, value in (STEP | {"SLURM_PTY_PORT": "1"}).items():
        monkeypatch.setenv(name, value)
    join_cluster()
    assert not joined and "srun --pty" in caplog.text


@pytest.mark.parametrize("command", [["fit", "--out", "out"], ["rank", "target"]])
def test_commands_join_before_they_import_the_users_code(monkeypatch, joined, tmp_path, command):
    for name, value in STEP.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(
        sys,
        "argv",
        ["autoeval", *command, "--model", "a", "--labelled", "b", "--parts", str(tmp_path / "lacking.py")],
    )
    with pytest.raises(SystemExit, match="must name a Python file"):
        main()
    assert len(joined) == 1


@pytest.mark.parametrize(("visible", "expected"), [("0,1,2,3", 3), ("7", 0), ("4,5", 1)])
def test_a_task_puts_other_libraries_models_on_its_own_gpu(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("SLURM_LOCALID", "3")
    assert own_gpu() == expected
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(platform="gpu", local_hardware_id=2)])
    assert own_gpu() == 2
