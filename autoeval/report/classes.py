"""What a report says of a classifier's classes: which suffer most, and what they are mistaken for."""

import re
from collections.abc import Iterator

import numpy as np

from autoeval.core.errors import listed
from autoeval.evaluator.outcome import Outcome
from autoeval.evaluator.result import Estimate, class_rows, metric_lines
from autoeval.report.blocks import Block, Grid, Heading, Text

_MOST_SUFFERING, _MOST_IN_THE_TABLE, _MOST_MISTAKES = 5, 30, 3

# A class suffers if its recall has fallen by this much, and its whole interval has fallen too or nearly so.
_SMALLEST_FALL = 0.1
# A mistake is named if it takes this share of a class's images.
_SMALLEST_MISTAKE = 0.03


def suffering_classes(outcome: Outcome) -> list[str]:
    """Returns the classes whose recall has fallen, with the largest fall first."""
    result, falls = outcome.result, {}
    for name, scores in result.by_class.items():
        usual = _usual_recall(outcome, name)
        # A class with a handful of images says little, so the middle of the interval's upper half counts.
        high = result.interval_by_class[name]["recall"][1] if result.interval_by_class else scores["recall"]
        if usual - scores["recall"] >= _SMALLEST_FALL and (scores["recall"] + high) / 2 < usual:
            falls[name] = usual - scores["recall"]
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
        yield Grid([["Class", "Recognised", "Most likely mistaken for"], *rows], prose=True)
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
