"""Upgrades from version 2, whose evaluators and banks have no joint table."""

from typing import Any

from autoeval.core.storage import Content

# The constants of the default that the joint table replaced, and of fitting the earlier probe.
_RETIRED = (
    *("tree_share", "tree_ceiling", "tree_fade", "fallback_shortfalls", "trust_by_right", "trust_by_wrong"),
    *("nearest_share", "agreement_fading", "largest_lift", "label_shift_steps", "prior_steps", "prior_pull"),
    "probe_inverse_penalty",
)


def without_retired_constants(content: Content) -> Content:
    """Apart from one, the constants that it lacks are those of the joint table, which never act on it."""
    facts: dict[str, Any] = content.description["facts"]
    tuning = {name: value for name, value in facts["tuning"].items() if name not in _RETIRED}
    return Content(
        content.description | {"facts": facts | {"tuning": tuning | {"emptied_class": 0.0}}}, content.arrays
    )
