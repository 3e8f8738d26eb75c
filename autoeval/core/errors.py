"""How the library reports bad input and doubtful results."""

import logging
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral


class InputError(ValueError):
    """Something that the caller gave cannot be used. The message names the cause."""


@dataclass(frozen=True)
class Notice:
    """A reason to doubt a result: `code` is stable across releases, `message` is for people."""

    code: str
    message: str


def logged(*notices: Notice) -> tuple[Notice, ...]:
    for notice in notices:
        logging.getLogger("autoeval").warning(notice.message)
    return notices


def whole_number(name: str, value: object, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InputError(f"{name} must be a whole number from {lowest:,} to {highest:,}; got {value!r}.")
    return int(value)


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def one_line(error: BaseException, width: int = 400) -> str:
    """Another library's error, to quote in ours."""
    return textwrap.shorten(f"{type(error).__name__}: {error}", width)


def checked_seed(seed: object) -> int:
    return whole_number("seed", seed, 0, 2**31 - 1)


def report_guess(message: str) -> None:
    """Tell the user what was inferred from their input.

    A wrong guess must not pass unseen, so it also shows where logging is not set up. A level on the
    "autoeval" logger overrides that.
    """
    log = logging.getLogger("autoeval")
    if log.level or log.isEnabledFor(logging.INFO):
        log.info(message)
    else:
        print(message, file=sys.stderr)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """None always passes, since it leaves the choice to the library."""
    if value is not None and value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(str, choices))}; got {value!r}.")
