"""Label rules: an op keeps labels, maps them, or is not allowed."""

from collections.abc import Mapping
from typing import Any, Literal

from autoeval.core.errors import InputError
from autoeval.data.labels import label_key, plain_label

KEEP: Literal["keep"] = "keep"
FORBID: Literal["forbid"] = "forbid"

# A map is a sorted tuple of (old, new) labels, so that a recipe can be hashed.
Rule = Literal["keep", "forbid"] | tuple[tuple[str, str], ...]

BACKGROUND = "background"


# The properties of a pictured object that a rule can name. Each built-in op says which it changes.
KINDS = ("colour", "brightness", "orientation", "position", "size", BACKGROUND)


def checked_rule(name: str, rule: Any, period: int | None = None) -> Rule:
    """Checks a rule. If an op undoes itself after `period` applications, its label map must too."""
    if isinstance(rule, str) and rule in (KEEP, FORBID):
        return KEEP if rule == KEEP else FORBID
    if not isinstance(rule, Mapping | tuple):
        raise InputError(
            f"The rule for {name} must be 'keep', 'forbid' or a dict from old labels to new; got {rule!r}."
        )
    pairs = sorted((plain_label(str(old)), plain_label(str(new))) for old, new in dict(rule).items())
    moves = {label_key(old): label_key(new) for old, new in pairs}
    for old, _ in pairs if period else ():
        end = label_key(old)
        for _ in range(period or 0):
            end = moves.get(end, end)
        if end != label_key(old):
            raise InputError(
                f"{name} {period} times over changes no image, but its rule would turn {old} into {end}. "
                "Give a swap in both directions."
            )
    return tuple(pairs) or KEEP


def described(rule: Rule) -> str | dict[str, str]:
    return rule if isinstance(rule, str) else dict(rule)
