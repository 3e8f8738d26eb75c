"""Runs a command so that bad input ends in one message, not a traceback."""

import logging
import sys

import typer

from autoeval.errors import InputError


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run(app: typer.Typer, name: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logging.getLogger("autoeval").addHandler(handler)
    try:
        app(prog_name=name)
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: there is not enough memory. {error}")
    finally:
        logging.getLogger("autoeval").removeHandler(handler)
