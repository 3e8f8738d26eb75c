"""The names of an estimate's figures: a metric such as "auroc", or a class's score such as "recall:cat"."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from autoeval.core.errors import InputError, listed
from autoeval.data.labels import class_finder
from autoeval.metrics.metric import ACCURACY, DICE, Scale
from autoeval.metrics.ranking import TOP_FIVE

_SCALES = {
    scale.name: scale
    for scale in (
        ACCURACY,
        DICE,
        Scale("macro_f1", "macro F1"),
        Scale("balanced_accuracy", "balanced accuracy"),
        Scale("auroc", "AUROC"),
        Scale("average_precision", "average precision"),
        Scale(TOP_FIVE, "top-5 accuracy"),
        Scale("f1", "F1"),
    )
}


class Measured(NamedTuple):
    """A figure that was measured with labels, and the share of the images that it rests on."""

    value: float
    share: float = 1


def figure_name(score: str, of_class: str) -> str:
    return f"{score}:{of_class}"


def scale_of(figure: str) -> Scale:
    """Returns the title of a figure, and the way its values are shown."""
    score, _, of_class = figure.partition(":")
    scale = _SCALES.get(score, Scale(score, score))
    return Scale(figure, f"{scale.title} of {of_class}" if of_class else scale.title, percent=scale.percent)


def checked_figure(typed: str, known: Collection[str]) -> str:
    """Returns the one of the `known` figures that the user means. A class may be written as in labels."""
    score, _, of_class = (part.strip() for part in str(typed).partition(":"))
    parts = [name.partition(":")[::2] for name in known]
    classes = tuple(dict.fromkeys(name for _, name in parts if name))
    if of_class and (place := class_finder(classes)(of_class)) is not None:
        of_class = classes[place]
    score = score.lower().replace("-", "_")
    if (name := figure_name(score, of_class) if of_class else score) in known:
        return name
    choices = dict.fromkeys(figure_name(score, "CLASS") if name else score for score, name in parts)
    raise InputError(
        f"There is no metric {typed!r} here. There are: {listed(list(choices), 20)}."
        + f" CLASS is one of: {listed(classes, 20)}." * bool(classes)
    )


# The figures that the user watches, each with its least acceptable value if there is one. As typed, the
# name "" stands for the estimate's own metric.
Watched = Mapping[str, float | None]


def checked_watched(typed: Watched, known: Sequence[str]) -> dict[str, float | None]:
    """Gives each figure its name among the `known` ones, of which the estimate's own metric is the first."""
    checked: dict[str, float | None] = {}
    for text, floor in typed.items():
        name = checked_figure(text, known) if text else known[0]
        checked[name] = max((one for one in (floor, checked.get(name)) if one is not None), default=None)
    return checked
