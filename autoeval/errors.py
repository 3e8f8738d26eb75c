"""How the library reports bad input and doubtful results."""

from dataclasses import dataclass
from numbers import Integral


class InputError(ValueError):
    """Something that the caller gave cannot be used. The message names the cause."""


@dataclass(frozen=True)
class Notice:
    """A reason to doubt a result: `code` is stable across releases, `message` is for people."""

    code: str
    message: str


def whole_number(name: str, value: object, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InputError(f"{name} must be a whole number from {lowest:,} to {highest:,}; got {value!r}.")
    return int(value)


def checked_seed(seed: object) -> int:
    return whole_number("seed", seed, 0, 2**31 - 1)
