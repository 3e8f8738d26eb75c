import shlex
import sys

import pytest

from autoeval.cli import main


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Runs a command line in `folder`, and returns what it printed or else its error or status."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["autoeval", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr().out
        return ended.value.code or printed

    return run
