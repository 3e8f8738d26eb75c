"""The `autoeval` command.

Start with `commands.py`, which declares the commands. Files such as `fitting.py` and `estimating.py` do their
work, by calling the public functions.
"""

from autoeval.cli.commands import app
from autoeval.cli.running import run


def main() -> None:
    run(app, "autoeval", cache=False)
