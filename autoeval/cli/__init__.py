"""The `autoeval` command."""

from autoeval.cli.commands import app
from autoeval.cli.running import run


def main() -> None:
    run(app, "autoeval", cache=False)
