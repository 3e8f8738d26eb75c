import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

from autoeval.methods import frechet

ROOT = Path(__file__).parents[1]

IMPORT_CHECK = """
import sys, jax
before = dict(jax.config.values)
from autoeval import *
assert not jax._src.xla_bridge.backends_are_initialized(), "a device was started"
assert "matplotlib" not in sys.modules, "matplotlib was loaded"
assert "scipy.optimize" not in sys.modules, "scipy.optimize was loaded"
assert all(jax.config.values[name] == value for name, value in before.items()), "a setting was changed"
"""


def test_importing_has_no_side_effects():
    result = subprocess.run([sys.executable, "-c", IMPORT_CHECK], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("line", ["--version", "--help", "fit --help", "estimate --help"])
def test_help_loads_no_array_library(line):
    command = [sys.executable, "-X", "importtime", "-m", "autoeval", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0 and "autoeval" in result.stdout
    assert re.search(r"\| +typer$", result.stderr, re.M)
    assert not re.search(r"\| +(jax|numpy)$", result.stderr, re.M)


def test_docstring_examples():
    result = doctest.testmod(frechet)
    assert result.attempted and not result.failed
