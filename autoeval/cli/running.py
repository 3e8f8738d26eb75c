"""Runs a command so that bad input ends in one message, not a traceback."""

import logging
import sys

import typer

from autoeval.compilation import use_cache
from autoeval.errors import InputError


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}"


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run(app: typer.Typer, name: str, *, cache: bool = True) -> None:
    """A command that reports how long compilation takes does without the `cache`."""
    if cache:
        use_cache()
    log, handler = logging.getLogger("autoeval"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(prog_name=name)
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: there is not enough memory. {error}")
    finally:
        log.removeHandler(handler)
