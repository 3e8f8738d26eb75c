"""Errors for bad input, and warnings about results."""

import logging
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral


class InputError(ValueError):
    """The `ValueError` that is raised for bad input. Its message names the cause."""


@dataclass(frozen=True)
class Notice:
    """A warning that a result may be unreliable.

    Attributes:
        code: The kind of warning, such as "small_target". Codes are stable across releases, so programs can
            test for them.
        message: The warning in words, for people to read.
    """

    code: str
    message: str


def logged(*notices: Notice) -> tuple[Notice, ...]:
    """Logs the notices as warnings, and returns them."""
    for notice in notices:
        logging.getLogger("autoeval").warning(notice.message)
    return notices


def check_int(name: str, value: object, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InputError(f"{name} must be a whole number from {lowest:,} to {highest:,}; got {value!r}.")
    return int(value)


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def in_words(items: Sequence[str]) -> str:
    """As in "darker, less colourful and blurred"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def one_line(error: BaseException, width: int = 400) -> str:
    """Shortens another library's error to one line, to quote in our own message."""
    return textwrap.shorten(f"{type(error).__name__}: {error}", width)


def checked_seed(seed: object) -> int:
    return check_int("seed", seed, 0, 2**31 - 1)


def report_guess(message: str) -> None:
    """Tells the user what was inferred from their input.

    A wrong guess must not go unnoticed, so the message is printed even if logging is not set up. Setting a
    level on the "autoeval" logger turns that off.
    """
    log = logging.getLogger("autoeval")
    if log.level or log.isEnabledFor(logging.INFO):
        log.info(message)
    else:
        print(message, file=sys.stderr)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Checks that `value` is one of `choices`, or None, which leaves the choice to the library."""
    if value is not None and value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(str, choices))}; got {value!r}.")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Starts the message of any `InputError` with the name of what it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
