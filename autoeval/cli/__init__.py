"""The `autoeval` command.

Start with `commands.py`, which declares the commands. Files such as `fitting.py` and `estimating.py` do their
work, by calling the public functions.
"""

import gc

from autoeval.core.interrupts import exit_on_interrupt


def main() -> None:
    # Importing and tracing make millions of small objects, which Python would keep searching for cycles.
    gc.set_threshold(100_000, 20, 50)
    with exit_on_interrupt():
        # Ctrl-C may come during these imports too.
        from autoeval.cli.commands import app
        from autoeval.cli.running import run

        run(app, "autoeval", cache=False)
