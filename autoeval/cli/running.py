"""Runs a command so that bad input ends in one message, not a traceback."""

import io
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

from autoeval.core.errors import InputError
from autoeval.core.interrupts import exit_on_interrupt


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}"


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def start(shared: bool = False) -> None:
    """Starts JAX for a command. Work that is `shared` goes to all processes of a cluster's job."""
    from autoeval.core.cluster import join_cluster  # These load JAX, which --help does not need.
    from autoeval.core.devices import use_cache

    use_cache()
    if shared:
        join_cluster()


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Redirects standard output to standard error, so that a user's model cannot print into the JSON."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(output, 1)
        os.close(output)


def check_output(option: str, out: Path, *inputs: os.PathLike[str] | None) -> None:
    from autoeval.core.storage import check_writable  # loads NumPy

    if out.exists() and any(path and Path(path).exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{option} {out} is also an input, and would be overwritten. Choose another name.")
    check_writable(out)


def typed_command() -> str:
    return shlex.join(["autoeval", *sys.argv[1:]])


@exit_on_interrupt()
def run(app: typer.Typer, name: str, *, cache: bool = True) -> None:
    """Runs a command, with logging set up and with short messages for expected errors.

    `cache` turns on the compilation cache. It is off for commands that time compilation, or that call
    `start`.
    """
    if cache:
        start()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its code page may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("autoeval"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    earlier_level = log.level
    log.setLevel(logging.INFO)
    try:
        app(prog_name=name)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: there is not enough memory. {error}")
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier_level)
