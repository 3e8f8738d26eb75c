import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

from autoeval.cli import main
from autoeval.estimators.selection import fit_estimators
from autoeval.representations import frechet

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in page.read_text("utf-8")
]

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_python_examples_run(page, few_ops, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("onnxscript")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), names)
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed)
    if page.name == "own-model.md":
        for line in re.findall(r"^autoeval .*", page.read_text("utf-8"), re.M):
            monkeypatch.setattr(sys, "argv", line.split())
            with pytest.raises(SystemExit) as ended:
                main()
            assert not ended.value.code and re.search(r"ccuracy.* \d+\.\d+%", capsys.readouterr().out)
    if page.name == "extending.md":
        assert re.search(r"\| linear_margin +(\| +\d+\.\d\d )+\|", printed)
        table = names["evaluator"].metaset
        _, errors = fit_estimators([names["nearest"]], table, None)
        assert errors["nearest"] < table.accuracy.std()


def test_links_between_pages_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/results/*/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
