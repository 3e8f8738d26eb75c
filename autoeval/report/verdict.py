"""A report's first screen: the verdict, the numbers, the chart and what to do next, in plain words."""

from collections.abc import Iterator, Sequence

from autoeval.core.errors import listed
from autoeval.evaluator.outcome import Outcome
from autoeval.evaluator.result import counted
from autoeval.report.blocks import Block, Figures, Text
from autoeval.report.classes import short_name, suffering_classes

_NO_INTERVAL = "its interval is the whole range, so fit again with more sets or images"
_COLLAPSE = "some class is hardly predicted any more"

# With these warnings, a good estimate is no reason to relax.
_DOUBTFUL = {
    "blank_images": "nearly all images are blank or identical",
    "class_collapse": _COLLAPSE,
    "outside_metaset": "these images are unlike any that the estimate was learned from",
    "unknown_classes": "some images seem to belong to no known class",
    "small_target": "there are too few images to be sure",
}


def verdict_on(outcome: Outcome, opening: str = "") -> Text:
    """Says whether the model has got worse, and whether it is good enough."""
    result, level, metric = outcome.result, outcome.baseline.validation, outcome.result._metric
    value, validation = metric.rounded(result.value), metric.rounded(level)
    if _says_nothing(outcome):
        words = f"The estimate is {value}, against {validation} in validation. But {_NO_INTERVAL}."
    elif outcome.has_dropped:
        before = metric.rounded(outcome.level_before)
        words = f"{metric.title.capitalize()} has fallen from {before} to about {value}."
        words += f" Also, {_COLLAPSE}." * (_COLLAPSE in _doubts(outcome))
    else:
        words = f"No clear drop in {metric.title}: it is about {value}, against {validation} in validation."
        words += f" But {doubts[0]}." if (doubts := _doubts(outcome)) else ""
    if outcome.fail_under:
        words += f" {_requirement(outcome)}"
    if truth := outcome.truth:
        if outcome.needs_action != outcome.is_alert:
            words = f"The estimate, {value}, misleads here. Validation had {validation}."
        about = "about " if truth.interval else ""
        words += f" The labels from {truth.origin} show {about}{metric.rounded(truth.value)}."
    return Text(opening + words, "bad" if outcome.needs_action else "unsure" if _doubts(outcome) else "good")


def verdict_on_several(outcomes: Sequence[Outcome]) -> Text:
    worst = worst_of(outcomes)
    metric, dropped = worst.result._metric, sum(each.has_dropped for each in outcomes)
    value, validation = metric.rounded(worst.result.value), metric.rounded(worst.baseline.validation)
    targets = f"{dropped or 'any'} of the {len(outcomes)} targets"
    words = f"No clear drop in {metric.title} from {validation} on {targets}."
    if dropped:
        words = f"{metric.title.capitalize()} has fallen from {validation} on {targets}."
    words += f" The worst is {worst.name}, at about {value}."
    doubtful = [each for each in outcomes if _doubts(each)]
    if doubtful and not dropped:
        words += f" But in {doubtful[0].name}, {_doubts(doubtful[0])[0]}."
    if worst.fail_under:
        failing, required = (
            sum(each.is_too_low for each in outcomes),
            metric.rounded(worst.fail_under, exactly=True),
        )
        words += (
            f" {failing} {'is' if failing == 1 else 'are'} below the required {required}."
            if failing
            else f" All meet the required {required}."
        )
    return Text(words, "bad" if worst.is_alert else "unsure" if doubtful else "good")


def worst_of(outcomes: Sequence[Outcome]) -> Outcome:
    return min(outcomes, key=lambda each: (not each.is_alert, each.result.value))


def headline(outcome: Outcome, which: str = "") -> Figures:
    """`which` says which target is meant, if there are several."""
    result, metric = outcome.result, outcome.result._metric
    labelled = f", {result.labels:,} with labels" if result.labels else ", without labels"
    return Figures(
        [
            (
                metric.shown(result.value),
                f"estimated{which} on {counted(result.images, result.subjects)}{labelled}",
            ),
            (metric.shown_range(result.interval or (0, 1)), "likely range (90% interval)"),
            (metric.shown(outcome.baseline.validation), "measured on the validation images"),
        ]
    )


def next_steps(outcome: Outcome, name: str = "") -> Iterator[Block]:
    """`name` says which target is meant, if there are several."""
    result, where = outcome.result, f" of {name}" if name else ""
    has_labels = bool(result.labels or outcome.truth)
    check = f"Have 50 images{where} labelled, picked by the command 'autoeval choose'"
    if not result.by_class:
        check = f"Have a few images{where} annotated"
    if not outcome.needs_action:
        steps = f"{check}, to be sure." if _doubts(outcome) and not has_labels else "Nothing for now."
    else:
        first = "Do not rely on these predictions unchecked. " + (
            "" if has_labels else f"{check}, to confirm. "
        )
        steps = f"{first}Find out what changed in the images, and undo that or retrain on such images."
    if (outcome.needs_action or _doubts(outcome)) and (worst := suffering_classes(outcome)):
        names = listed([f"'{short_name(name)}'" for name in worst[:3]])
        steps += f" Look first at the class{'es' * (len(worst) > 1)} {names}."
    yield Text(f"What to do next: {steps}", "advice")


def _doubts(outcome: Outcome) -> list[str]:
    codes = {each.code for each in outcome.result.warnings}
    incomplete = [f"{outcome.unreadable:,} of the files cannot be read"] * outcome.is_incomplete
    warned = [words for code, words in _DOUBTFUL.items() if code in codes]
    return incomplete + warned + [_NO_INTERVAL] * _says_nothing(outcome)


def _says_nothing(outcome: Outcome) -> bool:
    """An earlier release let a fit have too few sets for an interval."""
    return tuple(outcome.result.interval or ()) == (0, 1)


def _requirement(outcome: Outcome) -> str:
    assert outcome.fail_under is not None
    low, high = outcome.result.interval or (0, 1)
    required = outcome.result._metric.rounded(outcome.fail_under, exactly=True)
    words = (
        f"That is below the required {required}"
        if outcome.is_too_low
        else f"That meets the required {required}"
    )
    return f"{words}, though not for certain." if low < outcome.fail_under <= high else f"{words}."
