import os
import subprocess
import sys

import jax
import numpy as np

from autoeval.core import compilation


def test_a_tuned_program_equals_the_plain_one(lenet, held_out):
    images = held_out[0] / np.float32(255)
    tuned, plain = (jit(lambda batch: lenet(batch)[0])(images) for jit in (compilation.tuned_jit, jax.jit))
    np.testing.assert_allclose(tuned, plain, atol=1e-4)


def test_an_option_that_jax_lacks_is_left_out(monkeypatch):
    options = {"xla_cpu_no_such_option": "", "xla_cpu_enable_fast_min_max": False}
    monkeypatch.setattr(compilation, "_CPU_OPTIONS", options)
    monkeypatch.setattr(compilation, "_known_options", compilation._known_options.__wrapped__)
    assert "xla_cpu_no_such_option" not in compilation._known_options()
    assert compilation.tuned_jit(lambda x: x + 1)(1) == 2


def test_commands_keep_programs_in_the_users_cache_and_run_without_one(tmp_path):
    script = "import jax, autoeval.core.compilation as c; c.use_cache(); print(jax.jit(lambda x: x + 1)(1))"
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    (tmp_path / "file").touch()
    for home in (tmp_path / "folder", tmp_path / "file"):
        where = {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
        ran = subprocess.run(
            [sys.executable, "-c", script], env=environment | where, capture_output=True, text=True
        )
        assert (ran.stdout, ran.stderr) == ("2\n", "")
    assert list((tmp_path / "folder").rglob("autoeval/compiled/jit_*"))
