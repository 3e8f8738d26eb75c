"""What an operator must hear about a day."""

from typing import NamedTuple

from autoeval.evaluator.outcome import Outcome

# With these warnings, the model may be failing although the estimate has not dropped.
_OF_THE_MODEL = ("class_collapse", "unknown_classes", "outside_metaset")

# Labels contradict an estimate if they lie this far outside its interval, which misses one day in ten.
_CONTRADICTION = 0.1


class Concern(NamedTuple):
    """`kind` says whether it has been announced. It is an alert, or else a fault of the day's files."""

    kind: str
    text: str
    is_alert: bool = True


def concerns_of(outcome: Outcome) -> list[Concern]:
    result, shown = outcome.result, outcome.result._metric.shown
    warnings, concerns = {each.code: each.message.removesuffix(".") for each in result.warnings}, []
    if outcome.has_dropped:
        concerns.append(Concern("alert", f"ALERT: a drop from {shown(outcome.level_before)}"))
    elif outcome.is_too_low:
        concerns.append(Concern("alert", f"ALERT: under the required {shown(outcome.fail_under or 0)}"))
    if _is_contradicted(outcome):
        concerns.append(Concern("labels", "ALERT: the labels contradict the estimate"))
    if "small_target" in warnings:  # A few images look unusual by chance.
        warnings.pop("outside_metaset", None)
    concerns += [Concern(code, warnings[code]) for code in _OF_THE_MODEL if code in warnings]
    if outcome.is_incomplete:
        text = f"{outcome.unreadable:,} of {outcome.unreadable + result.images:,} images cannot be read"
        concerns.append(Concern("unreadable_images", text, is_alert=False))
    if "blank_images" in warnings:
        concerns.append(Concern("blank_images", warnings["blank_images"], is_alert=False))
    return concerns


def _is_contradicted(outcome: Outcome) -> bool:
    if (truth := outcome.truth) is None:
        return False
    (low, high), (least, most) = outcome.result.interval or (0, 1), truth.interval or (truth.value,) * 2
    return outcome.needs_action != outcome.is_alert or max(low - most, least - high) > _CONTRADICTION
