import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from autoeval.core import devices as compilation


def fusions_in(jit):
    """Compiles a product, and counts YNNPACK's fusions in the program that ran."""
    rows, programs, plain = np.ones((256, 256), np.float32), [], jax.jit

    def recorded(*arguments, **settings):
        programs.append(plain(*arguments, **settings))
        return programs[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "jit", recorded)
        jit(lambda rows: jax.nn.relu(rows @ rows))(rows)
    return programs[-1].lower(rows).compile().as_text().count("__ynn_fusion")


@pytest.fixture
def plain_jit_fuses():
    if not fusions_in(lambda function: jax.jit(function)):
        pytest.skip("XLA makes no YNNPACK fusions on this device")


def test_a_tuned_program_has_no_ynnpack_fusions(plain_jit_fuses):
    assert not fusions_in(compilation.tuned_jit)
    assert fusions_in(lambda function: compilation.tuned_jit(function, "products"))


def test_a_tuned_program_runs_inside_another():
    double = compilation.tuned_jit(lambda number: 2 * number)
    assert jax.jit(lambda number: number + double(1))(1) == 3 and jax.grad(double)(1.0) == 2


def test_an_option_that_jax_lacks_is_left_out_and_the_others_still_hold(plain_jit_fuses, monkeypatch):
    monkeypatch.setitem(compilation._CPU_OPTIONS["small steps"], "xla_cpu_no_such_option", "")
    assert not fusions_in(compilation.tuned_jit)


def test_commands_keep_programs_in_the_users_cache_and_run_without_one(tmp_path):
    script = "import jax, autoeval.core.devices as c; c.use_cache(); print(jax.jit(lambda x: x + 1)(1))"
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    (tmp_path / "file").touch()
    for home in (tmp_path / "folder", tmp_path / "file"):
        where = {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
        ran = subprocess.run(
            [sys.executable, "-c", script], env=environment | where, capture_output=True, text=True
        )
        assert (ran.stdout, ran.stderr) == ("2\n", "")
    assert list((tmp_path / "folder").rglob("autoeval/compiled/jit_*"))
