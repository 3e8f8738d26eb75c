"""Runs a command so that bad input ends in one message, not a traceback."""

import io
import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from autoeval.core.errors import InputError
from autoeval.core.interrupts import exit_on_interrupt
from autoeval.core.paths import as_path, is_same_file


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}"


class _App(typer.Typer):
    """Its commands take addresses such as s3://bucket wherever they take a path."""

    def command(self, *names: Any, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(*names, **settings)

        def with_addresses(function: Callable[..., None]) -> Callable[..., None]:
            @wraps(function)
            def command(**arguments: Any) -> None:
                function(**{name: _with_address(value) for name, value in arguments.items()})

            return register(command)

        return with_addresses


def _with_address(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_address, value))
    return as_path(value) if isinstance(value, Path) else value


def new_app() -> typer.Typer:
    return _App(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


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
    from autoeval.core.storage import check_writable, path_to_write  # loads NumPy

    out = path_to_write(out)
    others = [as_path(path) for path in inputs if path and not str(path).startswith(("hf:", "timm:"))]
    if out.exists() and any(is_same_file(out, path) for path in others):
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
