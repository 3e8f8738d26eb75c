"""A report's first screen: the verdict, the classes that suffer and what to do next, in plain words."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from autoeval.core.errors import listed
from autoeval.evaluator.alerts import Outcome, why_lacking
from autoeval.evaluator.results import (
    Estimate,
    class_rows,
    counted,
    dropped_slices,
    metric_lines,
    worst_slice,
)
from autoeval.metrics.metric import ACCURACY
from autoeval.metrics.multilabel import MACRO_F1
from autoeval.report.blocks import Block, Figures, Grid, Heading, Text

_MOST_SUFFERING, _MOST_IN_THE_TABLE, _MOST_MISTAKES = 5, 30, 3

# A class suffers if its recall has fallen by this much, and its whole interval has fallen too.
_SMALLEST_FALL = 0.1
# With fewer images, some class among hundreds always seems to have lost them all.
_FEWEST_IMAGES = 5
# A mistake is named if it takes this share of a class's images.
_SMALLEST_MISTAKE = 0.03


def suffering_classes(outcome: Outcome) -> list[str]:
    """Returns the classes whose recall has surely fallen, with the largest fall first.

    Where only a part of the target fails, its mistakes pass for those of classes. So none is named.
    """
    result, falls = outcome.result, {}
    for name, bounds in () if worst_slice(result) else result.interval_by_class.items():
        usual, recall = _usual_recall(outcome, name), result.by_class[name]["recall"]
        is_common = result.class_mix.get(name, 0) * result.images >= _FEWEST_IMAGES
        if is_common and usual - recall >= _SMALLEST_FALL and bounds["recall"][1] < usual:
            falls[name] = usual - recall
    return sorted(falls, key=falls.__getitem__, reverse=True)


def about_classes(outcome: Outcome, level: int) -> Iterator[Block]:
    result = outcome.result
    if not result.by_class:
        return
    yield Heading("The classes that suffer most", level)
    if suffering := suffering_classes(outcome)[:_MOST_SUFFERING]:
        rows = (
            [
                short_name(name),
                f"{result.by_class[name]['recall']:.0%}, was {_usual_recall(outcome, name):.0%}",
                _mistakes(result, name),
            ]
            for name in suffering
        )
        table = [["Class", "Recognised", "Most likely mistaken for"], *rows]
        yield Grid([row[: 2 if result.metric == MACRO_F1.name else 3] for row in table], prose=True)
    elif worst_slice(result):
        yield Text(
            "No class is named, since a part of the images fails. Its mistakes may pass for those of a "
            "class, in the scores below too. Estimate that part alone for its classes."
        )
    else:
        yield Text("No class is clearly recognised less often than in validation.")
    yield Heading("Scores by class", level)
    yield Text(" ".join(f"{line}." for line in metric_lines(result)))
    yield Grid(class_rows(result, _MOST_IN_THE_TABLE))
    yield Text(
        "Recall is the share of a class's images that the model recognises. Precision is the share of its "
        "predictions of a class that are right. F1 combines both. Brackets hold 90% intervals.",
        "note",
    )


def short_name(name: str) -> str:
    """Drops the WordNet id and the synonyms of an ImageNet class, as in "n01440764 tench, Tinca tinca"."""
    return re.sub(r"^n\d{8} ([^,]+).*", r"\1", name)


def _usual_recall(outcome: Outcome, name: str) -> float:
    return outcome.baseline.recall.get(name, outcome.baseline.validation)


def _mistakes(result: Estimate, name: str) -> str:
    if result.confusion is None:
        return "-"
    own = result.classes.index(name)
    shares = result.confusion[own] / max(result.confusion[own].sum(), 1e-9)
    likeliest = [k for k in np.argsort(-shares, kind="stable") if k != own and shares[k] >= _SMALLEST_MISTAKE]
    named = [f"{short_name(result.classes[k])} ({shares[k]:.0%})" for k in likeliest[:_MOST_MISTAKES]]
    return listed(named) or "many classes"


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
    elif math.isnan(level):
        words = f"{metric.heading} is about {value}."
    elif outcome.has_dropped:
        before = metric.rounded(outcome.level_before)
        words = f"{metric.heading} has fallen from {before} to about {value}."
        words += f" Also, {_COLLAPSE}." * (_COLLAPSE in _doubts(outcome))
    else:
        words = f"No clear drop in {metric.title}: it is about {value}, against {validation} in validation."
        words += f" But {doubts[0]}." if (doubts := _doubts(outcome)) else ""
    if by_mix := result.by_mix:
        unchanged, changed = (metric.rounded(by_mix[reading]) for reading in ("unchanged", "changed"))
        words += (
            f" It is about {unchanged} if the classes are as common as in validation, and {changed} if not."
        )
    if outcome.fail_under:
        words += f" {_requirement(outcome)}"
    if truth := outcome.truth:
        if outcome.needs_action != outcome.is_alert:
            words = f"The estimate, {value}, misleads here. Validation had {validation}."
        about = "about " if truth.interval else ""
        words += f" The labels from {truth.origin} show {about}{metric.rounded(truth.value)}."
    return Text(opening + words, "bad" if outcome.needs_action else "unsure" if _doubts(outcome) else "good")


def on_watched(outcome: Outcome, opening: str = "") -> list[Text]:
    """The verdicts on the other figures that the user watches. They leave the doubts to the headline's."""
    plain = (own._replace(result=replace(own.result, warnings=[]), unreadable=0) for own in outcome.watched)
    lacking = [Text(f"{opening}{why_lacking(figure)}.", "bad") for figure in outcome.lacking]
    return [*(verdict_on(own, opening) for own in plain), *lacking]


def worst_first(verdicts: Sequence[Text]) -> list[Text]:
    return sorted(verdicts, key=lambda verdict: verdict.style != "bad")


def verdict_on_several(outcomes: Sequence[Outcome]) -> Text:
    worst = worst_of(outcomes)
    metric, dropped = worst.result._metric, sum(outcome.has_dropped for outcome in outcomes)
    value, validation = metric.rounded(worst.result.value), metric.rounded(worst.baseline.validation)
    targets = f"{dropped or 'any'} of the {len(outcomes)} targets"
    words = f"No clear drop in {metric.title} from {validation} on {targets}."
    if dropped:
        words = f"{metric.heading} has fallen from {validation} on {targets}."
    words += f" The worst is {worst.name}, at about {value}."
    doubtful = [outcome for outcome in outcomes if _doubts(outcome)]
    if doubtful and not dropped:
        words += f" But in {doubtful[0].name}, {_doubts(doubtful[0])[0]}."
    if worst.fail_under:
        failing, required = (
            sum(outcome.is_too_low for outcome in outcomes),
            metric.rounded(worst.fail_under, exactly=True),
        )
        words += (
            f" {failing} {'is' if failing == 1 else 'are'} below the required {required}."
            if failing
            else f" All meet the required {required}."
        )
    return Text(words, "bad" if worst.is_alert else "unsure" if doubtful else "good")


def worst_of(outcomes: Sequence[Outcome]) -> Outcome:
    return min(
        outcomes,
        key=lambda outcome: (not outcome.is_alert, not _any_needs_action(outcome), outcome.result.value),
    )


def _any_needs_action(outcome: Outcome) -> bool:
    return any(own.needs_action for own in (outcome, *outcome.watched))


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
    if result.by_mix:
        check = f"Have 20 random images{where} labelled, which would settle whether the class mix has changed"
    if result.metric != ACCURACY.name:
        check = f"Have a few images{where} annotated"
    if not _any_needs_action(outcome):
        steps = (
            f"{check}{'' if result.by_mix else ', to be sure'}."
            if _doubts(outcome) and not has_labels
            else "Nothing for now."
        )
    else:
        first = "Do not rely on these predictions unchecked. " + (
            "" if has_labels else f"{check}{'' if result.by_mix else ', to confirm'}. "
        )
        steps = f"{first}Find out what changed in the images, and undo that or retrain on such images."
    if (_any_needs_action(outcome) or _doubts(outcome)) and (worst := suffering_classes(outcome)):
        names = listed([f"'{short_name(name)}'" for name in worst[:3]])
        steps += f" Look first at the class{'es' * (len(worst) > 1)} {names}."
    if worst_slice(result):
        steps += f" Look first at the images of {next(iter(dropped_slices(result)))}."
    yield Text(f"What to do next: {steps}", "advice")


def _doubts(outcome: Outcome) -> list[str]:
    codes = {warning.code for warning in outcome.result.warnings}
    incomplete = [f"{outcome.unreadable:,} of the files cannot be read"] * outcome.is_incomplete
    warned = [words for code, words in _DOUBTFUL.items() if code in codes]
    warned += ["the model may have collapsed onto a few classes"] * bool(outcome.result.by_mix)
    warned += ["some of the images fare worse"] * bool(worst_slice(outcome.result))
    return incomplete + warned + [_NO_INTERVAL] * _says_nothing(outcome)


def _says_nothing(outcome: Outcome) -> bool:
    """Whether too few sets were left to calibrate the interval."""
    return tuple(outcome.result.interval or ()) == (0, 1) and not (
        outcome.result.by_mix or outcome.result.margins
    )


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
