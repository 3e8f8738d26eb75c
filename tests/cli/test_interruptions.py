"""Ctrl-C and a full disk end a real process cleanly."""

import signal
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

PRELUDE = """
import gc, hashlib, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits none.

def ready(*_):
    print("ready", flush=True)
    time.sleep(60)
"""

DURING_IMPORTS = """
class Finder:
    def find_spec(self, name, *_):
        return ready() if name == "typer" else None

sys.meta_path.insert(0, Finder())
from autoeval.cli import main
main()
"""

WHILE_WRITING = """
from autoeval.cli.running import new_app, run
from autoeval.core.storage import atomic_path

app = new_app()

@app.command()
def write():
    with atomic_path("out") as scratch:
        scratch.write_text("new")
        {work}

run(app, "write", cache=False)
"""


@pytest.mark.parametrize(
    "program",
    [
        DURING_IMPORTS,
        WHILE_WRITING.format(work="gc.callbacks.append(ready); gc.collect()"),
        WHILE_WRITING.format(work="print(flush=True); hashlib.pbkdf2_hmac('sha512', b'', b'', 10**9)"),
    ],
    ids=["imports", "garbage collection", "native code"],
)
def test_ctrl_c_stops_quietly_and_keeps_the_old_output(tmp_path, program):
    (tmp_path / "out").write_text("old")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PRELUDE + program], cwd=tmp_path, **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30)[1], process.returncode) == ("", 130)
        finally:
            process.kill()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


@pytest.mark.parametrize("report", ["report.html", "report.csv"])
def test_a_report_that_does_not_fit_is_named(tmp_path, report):
    np.save(tmp_path / "a.npy", np.eye(8, dtype=np.uint8))
    program = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (50, 50)); import autoeval.__main__"
    line = [
        sys.executable,
        "-B",
        "-c",
        program,
        "segmentation",
        "score",
        "a.npy",
        "a.npy",
        "--report",
        report,
    ]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.endswith(f"Error: {report}: File too large.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]
