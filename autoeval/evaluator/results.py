"""The `Estimate` type, and how it is printed and written as JSON."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import AUTO, with_default
from autoeval.core.errors import InputError, Notice, in_words
from autoeval.core.storage import Arrays
from autoeval.core.tables import Rows, defined
from autoeval.data.images import Indices
from autoeval.evaluator.details import Details
from autoeval.metrics.figures import scale_of
from autoeval.metrics.metric import ACCURACY, Metric, Scale
from autoeval.tasks.task import RankedImage

# With more classes, the confusion matrix would make up nearly all of the text.
_MOST_CLASSES_IN_A_MATRIX = 100

_WORST_SLICES = 10


if TYPE_CHECKING:
    import pandas

    from autoeval.evaluator.known_labels import Labeller


class ImageTable(NamedTuple):
    """The columns of `Estimate.to_pandas`, and the images' numbers in the target."""

    image: list[str]
    prediction: list[str]
    chance: list[float]
    indices: Indices


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The estimated accuracy or Dice on one target. Both run from 0 to 1.

    Attributes:
        value: The estimate, which equals `by_method[method]`. For a segmenter, it is the mean over the
            labels, as are the intervals and `by_method`.
        metric: What is estimated: "accuracy", a multi-label model's "macro_f1", or "dice".
        method: The estimator behind `value`. It is the evaluator's `method`, or "with_labels" if a few labels
            were given.
        interval: The 90% interval of `value`, as (low, high). It is None from logits alone.
        warnings: Reasons to be careful with this estimate. Each has a stable `code` and a `message`.
        by_method: Every estimator's value, by name.
        interval_by_method: Every estimator's 90% interval, by name. It is None for one that has none.
        images: How many images were read.
        labels: How many of the target's labels went into `value` and `interval`.
        subjects: How many subjects the images show, if the target records them or `groups` gives them.
        class_mix: For a classifier, the share of each class that the estimate rests on. For a multi-label
            model, the share of the images that have each label.
        mix_source: Where that comes from. It is "given" by you, learned from your "labels", mostly
            "estimated" from the images, or mostly "assumed" to be the seed set's.
        by_mix: Empty, unless a collapse of the model cannot be told from a change of the class mix. It then
            has the accuracy if the mix is "unchanged" and if it has "changed", and `interval` spans both.
        margins: For the default method without labels, how far the truth may lie below and above `value`
            for each cause: "sampling", "shift", "mix", "collapse" and "unknown". The root of their summed
            squares gives `interval`.
        unknown_share: The share of the images that seem to belong to none of the classes. They count as
            wrong. It is None without an encoder. Under a strong shift, most such images go unnoticed.
        metrics: `value` under the name of its `metric`. A classifier also has "macro_f1" and
            "balanced_accuracy", which are the means of the F1 scores and of the recalls in `by_class`. With
            two classes it has "auroc" and the second class's "average_precision", unless a given mix has
            only one. With over ten it has "top5_accuracy". A multi-label model has its labels' mean
            "accuracy", "auroc" and "average_precision".
        interval_by_metric: The 90% interval of each of the `metrics`.
        by_class: For each class that the target is taken to have, its "precision", "recall" and "f1". They
            follow from `confusion`. A class that is never predicted has a precision of 0. A multi-label
            model's labels also have their "accuracy", "auroc" and "average_precision".
        interval_by_class: The 90% interval of each score in `by_class`, if `value` has an interval.
        classes: The classes in `by_class` and any others that are predicted, in the order of `confusion`.
        confusion: The expected numbers of images, with a row for each true class and a column for each
            predicted class. Its diagonal sums to `value` x `images`. An image of no known class counts as a
            mistake on the class that it most resembles. It is None unless the model is a classifier.
        interval_by_cell: The 90% interval of each cell of `confusion`, along a last axis of size 2.
        by_label: For a segmenter, each label's total Dice. It is NaN for a label that too few annotated
            images have.
        interval_by_label: For a segmenter, each label's 90% interval. It is None where `by_label` is NaN.
        ranking: For a segmenter, every image, with the likeliest to be wrong first.
        slices: With `by`, each part's own estimate by its name, with the worst first. With "auto", it is
            empty unless a failing group is found. The other images are then "the rest".
        sliced_by: With `by`, it is "folder", "auto", a column's name or "values".
        representations: The target's label-free summaries, as an array for each representation.
    """

    value: float
    metric: str
    method: str
    interval: tuple[float, float] | None
    warnings: list[Notice]
    by_method: dict[str, float]
    images: int
    labels: int = 0
    subjects: int | None = None
    class_mix: dict[str, float] = field(default_factory=dict, repr=False)
    mix_source: str | None = field(default=None, repr=False)
    by_mix: dict[str, float] = field(default_factory=dict, repr=False)
    margins: dict[str, tuple[float, float]] = field(default_factory=dict, repr=False)
    unknown_share: float | None = None
    interval_by_method: dict[str, tuple[float, float] | None] = field(default_factory=dict, repr=False)
    metrics: dict[str, float] = field(default_factory=dict, repr=False)
    interval_by_metric: dict[str, tuple[float, float] | None] = field(default_factory=dict, repr=False)
    by_class: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)
    interval_by_class: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict, repr=False)
    classes: list[str] = field(default_factory=list, repr=False)
    confusion: Float[np.ndarray, "k k"] | None = field(default=None, repr=False, compare=False)
    interval_by_cell: Float[np.ndarray, "k k 2"] | None = field(default=None, repr=False, compare=False)
    by_label: dict[str, float] = field(default_factory=dict)
    interval_by_label: dict[str, tuple[float, float] | None] = field(default_factory=dict)
    ranking: list[RankedImage] = field(default_factory=list, repr=False)
    slices: dict[str, "Slice"] = field(default_factory=dict, repr=False)
    sliced_by: str | None = field(default=None, repr=False)
    representations: Arrays = field(repr=False, compare=False)
    _metric: Scale = field(default=ACCURACY, repr=False, compare=False)
    _details: Details | None = field(default=None, repr=False, compare=False)
    _images: Callable[[], ImageTable] | None = field(default=None, repr=False, compare=False)
    _labeller: "Labeller | None" = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        known = {self.method: self.interval} | self.interval_by_method
        object.__setattr__(self, "interval_by_method", {name: known.get(name) for name in self.by_method})
        metrics = {self.metric: self.value} | {k: v for k, v in self.metrics.items() if k != self.metric}
        known = self.interval_by_metric | {self.metric: self.interval}
        object.__setattr__(self, "metrics", metrics)
        object.__setattr__(self, "interval_by_metric", {name: known.get(name) for name in metrics})

    @property
    def accuracy(self) -> float:
        """A classifier's `value`, a multi-label model's mean over its labels, and NaN for a segmenter."""
        return self.metrics.get("accuracy", math.nan)

    def choose(self, count: int, seed: int = 0) -> dict[str | int, int]:
        """Picks the images whose labels say most, as `Evaluator.choose` does, but without running the model.

        Args:
            count: How many images to pick.
            seed: The random seed.

        Returns:
            A dict from each image's file name, or its number in an array, to its weight.
        """
        return self._for_labels.choose(count, seed)

    def with_labels(self, labels: Mapping[Any, Any], weights: Mapping[Any, int] | None = None) -> "Estimate":
        """Adds a few labels to a classifier's estimate, without running the model again.

        Args:
            labels: A dict from images, named as by `choose`, to their labels. Of a target with over 10,000
                images, only those that `choose` can pick are known here.
            weights: The result of `choose`, if that picked the images. Otherwise they must be random.

        Returns:
            The figures that `Evaluator.estimate` gives with these labels. Only its result serves a report.
        """
        plain = replace(self, _details=None, _images=None, _labeller=None)
        return self._for_labels.combined(plain, labels, weights)

    @property
    def _for_labels(self) -> "Labeller":
        if self._labeller is None:
            raise InputError(
                "This needs an estimate of a classifier's accuracy that was made without labels."
            )
        return self._labeller

    def to_dict(self) -> dict[str, Any]:
        """Returns the estimate in plain JSON values, as `autoeval estimate --json` writes it for a target.

        Returns:
            A new dict with the attributes' names as keys. Intervals are lists. With over 100 classes, the
                confusion matrix is None.
        """
        by_label = {
            "by_label": {label: defined(dice) for label, dice in self.by_label.items()},
            "interval_by_label": self.interval_by_label,
            "ranking": [ranked._asdict() for ranked in self.ranking],
        }

        def matrix(values: np.ndarray | None) -> Any:
            return None if values is None or len(values) > _MOST_CLASSES_IN_A_MATRIX else values.tolist()

        described = {
            "images": self.images,
            "subjects": self.subjects,
            "labels": self.labels,
            "metric": self.metric,
            "method": self.method,
            "value": self.value,
            "accuracy": defined(self.accuracy),
            "interval": self.interval,
            "warnings": [asdict(warning) for warning in self.warnings],
            "by_method": self.by_method,
            "interval_by_method": self.interval_by_method,
            "class_mix": self.class_mix,
            "mix_source": self.mix_source,
            "by_mix": self.by_mix,
            "margins": self.margins,
            "unknown_share": self.unknown_share,
            "metrics": self.metrics,
            "interval_by_metric": self.interval_by_metric,
            "by_class": self.by_class,
            "interval_by_class": self.interval_by_class,
            "classes": self.classes,
            "confusion": matrix(self.confusion),
            "interval_by_cell": matrix(self.interval_by_cell),
            "sliced_by": self.sliced_by,
            "slices": {name: part.to_dict() for name, part in self.slices.items()},
            **(by_label if self.by_label else {}),
        }
        return json.loads(json.dumps(described))

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns a classifier's prediction for each image, and the chance that it is right.

        An estimate keeps these for up to 10,000 images. On a larger target, the models run again on the rest.

        Returns:
            A table with the columns `image`, `prediction` and `chance`, in the target's order. After
                `by`, it also has `slice`, which is empty for an image in none.
        """
        import pandas  # slow to import

        if self._images is None:
            raise InputError(
                "Only a classifier's `Evaluator.estimate` has each image's prediction, and not its slices."
            )
        table = pandas.DataFrame(self._images()._asdict())
        names = {index: name for name, part in self.slices.items() for index in part.indices.tolist()}
        by_image = [names.get(index, "") for index in table.pop("indices")]
        return table.assign(slice=by_image) if self.sliced_by else table

    def __str__(self) -> str:
        warnings = (f"Warning: {warning.message}" for warning in self.warnings)
        headline = f"Estimated {self._metric.title} {summary(self)}"
        return "\n".join([headline, *(f"  {line}" for line in _label_lines(self)), *warnings])

    def _repr_html_(self) -> str:
        lines = [*_label_lines(self), *(f"Warning: {warning.message}" for warning in self.warnings)]
        rows = "".join(
            f"<tr><td>{escape(name)}</td><td>{self._metric.shown(value)}</td></tr>"
            for name, value in self.by_method.items()
        )
        return (
            f"<p><b>Estimated {self._metric.title}</b> {summary(self)}</p>"
            + "".join(f"<p>{escape(line)}</p>" for line in lines)
            + f"<details><summary>Every method</summary><table>{rows}</table></details>"
        )


# The shares that have a name, by their denominators. Another gets that name if it is within this part of it.
_FRACTIONS, _NEAR = {10: "A tenth", 5: "A fifth", 4: "A quarter", 3: "A third", 2: "Half"}, 0.05


@dataclass(frozen=True, kw_only=True)
class Slice(Estimate):
    """A part of a target, which is estimated as a target of its own and without labels.

    The last three attributes are filled in for the five worst slices that have dropped.

    Attributes:
        indices: Its images' numbers in the target, in the order of the images or of the files' names. A
            found slice has only those in the sample of up to 10,000 that was searched.
        share: Its share of the target's images.
        has_dropped: Whether it lies further below the seed set's level than chance explains.
        differences: How it looks beside the seed set, as in "darker". Each is visible and beyond chance.
        origin: Where most of a found slice comes from, as in "nearly all from camB". It may be empty.
        examples: The names of a few of its images, which are picked at random.
    """

    indices: Indices = field(default_factory=lambda: np.zeros(0, int), repr=False, compare=False)
    share: float
    has_dropped: bool
    differences: list[str] = field(default_factory=list)
    origin: str = ""
    examples: list[str] = field(default_factory=list, repr=False)
    _strip: bytes = field(default=b"", repr=False, compare=False)

    @property
    def description(self) -> str:
        """As in "A third of the images, nearly all from camB, are darker and blurred"."""
        named = (words for parts, words in _FRACTIONS.items() if abs(self.share * parts - 1) < _NEAR)
        subject = f"{next(named, _in_percent(self.share))} of the images" + f", {self.origin}" * bool(
            self.origin
        )
        return subject + f"{',' * bool(self.origin)} are {in_words(self.differences)}" * bool(
            self.differences
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns its figures and its description as plain JSON values, with up to 100 classes' scores."""
        of_classes = ("by_class", "interval_by_class") * (len(self.by_class) <= _MOST_CLASSES_IN_A_MATRIX)
        return json.loads(json.dumps({name: getattr(self, name) for name in (*_OF_A_SLICE, *of_classes)}))


_OF_A_SLICE = (
    *("images", "subjects", "share", "value", "interval", "has_dropped", "metrics", "interval_by_metric"),
    *("description", "differences", "origin", "examples"),
)


def about_figure(result: Estimate, figure: str) -> Estimate | None:
    """Returns the estimate with one of its figures for its `value`, or None if it lacks that."""
    if figure == result.metric:
        return result
    score, _, name = figure.partition(":")
    if not name:
        value, bounds = result.metrics.get(score), result.interval_by_metric.get(score)
    elif score == result.metric and result.by_label:
        value, bounds = result.by_label.get(name), result.interval_by_label.get(name)
    else:
        value = result.by_class.get(name, {}).get(score)
        bounds = result.interval_by_class.get(name, {}).get(score)
    if value is None or math.isnan(value):
        return None
    return replace(
        result, metric=figure, value=value, interval=bounds, by_mix={}, slices={}, _metric=scale_of(figure)
    )


def summary(result: Estimate) -> str:
    labels = f", {result.labels:,} of them labelled" if result.labels else ""
    return f"{with_interval(result)} ({counted(result.images, result.subjects)}{labels})"


def counted(images: int, subjects: int | None) -> str:
    of_subjects = f" of {subjects:,} subject{'s' * (subjects > 1)}" if subjects else ""
    return f"{images:,} image{'s' * (images != 1)}{of_subjects}"


def with_interval(result: Estimate) -> str:
    bounds = f", 90% interval {result._metric.shown_range(result.interval)}" if result.interval else ""
    return f"{result._metric.shown(result.value)}{bounds}"


def label_rows(result: Estimate) -> Rows:
    rows = (
        [label, result._metric.shown(value), result._metric.shown_range(result.interval_by_label[label])]
        for label, value in result.by_label.items()
    )
    return [["Label", result._metric.heading, "90% interval"], *rows]


def metric_lines(result: Estimate) -> list[str]:
    """Describes the `metrics` other than `value`."""
    return [
        f"{scale.heading} {scale.shown(value)}" + (f" ({scale.shown_range(bounds)})" if bounds else "")
        for name, value in result.metrics.items()
        if name != result.metric
        for scale, bounds in [(scale_of(name), result.interval_by_metric[name])]
    ]


def class_rows(result: Estimate, most: int) -> Rows:
    """Tabulates the scores by class. Of more than `most` classes, it has those with the lowest F1."""

    def cell(name: str, score: str) -> str:
        bounds = result.interval_by_class.get(name, {}).get(score)
        shown = f" ({100 * bounds[0]:.0f} to {100 * bounds[1]:.0f})" if bounds else ""
        return f"{100 * result.by_class[name][score]:.0f}{shown}" if score in result.by_class[name] else "-"

    names, title = list(result.by_class), "Class"
    if len(names) > most:
        names = sorted(names, key=lambda name: result.by_class[name]["f1"])[:most]
        title = f"Worst {most} classes"
    shown = [
        score
        for score in ("recall", "precision", "f1", "auroc")
        if any(score in result.by_class[name] for name in names)
    ]
    rows = ([name, *(cell(name, score) for score in shown)] for name in names)
    return [[title, *(f"{scale_of(score).heading}, %" for score in shown)], *rows]


def _in_percent(share: float) -> str:
    return "Under 1%" if share < 0.005 else f"{share:.0%}"


def slice_rows(result: Estimate, most: int) -> Rows:
    """Tabulates the `most` worst slices."""
    metric, count = result._metric, len(result.slices)
    rows = (
        [
            name,
            metric.shown(part.value),
            metric.shown_range(part.interval),
            f"{part.images:,}",
            _in_percent(part.share),
        ]
        for name, part in list(result.slices.items())[:most]
    )
    title = f"Worst {most} of {count:,} slices" if count > most else "Slice"
    return [[title, metric.heading, "90% interval", "Images", "Share"], *rows]


def dropped_slices(result: Estimate) -> dict[str, Slice]:
    return {name: part for name, part in result.slices.items() if part.has_dropped}


def worst_slice(result: Estimate) -> str:
    """Describes the worst slice that has dropped, if some other has not. It is empty for any other target."""
    dropped = list(dropped_slices(result).items())
    if len(dropped) in (0, len(result.slices)):
        return ""
    (name, part), metric = dropped[0], result._metric
    part = part if result.sliced_by == AUTO else replace(part, origin=f"those of {name}")
    bounds = f" ({' to '.join(map(metric.rounded, part.interval))})" if part.interval else ""
    link = ". On them," if part.differences else f"{',' * bool(part.origin)} fare worse:"
    return f"{part.description}{link} {metric.title} is about {metric.rounded(part.value)}{bounds}"


def _label_lines(result: Estimate) -> list[str]:
    by_label = [f"{label}: {value} ({bounds})" for label, value, bounds in label_rows(result)[1:]]
    by_slice = [f"{name}: {summary(part)}" for name, part in list(result.slices.items())[:_WORST_SLICES]]
    worst = [f"{line}." for line in [worst_slice(result)] if line]
    return by_label + ["; ".join(metric_lines(result))] * (len(result.metrics) > 1) + worst + by_slice


def from_json(stored: dict[str, Any], metric: Metric) -> Estimate:
    """Rebuilds as much of an estimate as a report over time reads. Intervals stay lists."""
    rebuilt: dict[str, Any] = {
        "warnings": [Notice(**warning) for warning in stored["warnings"]],
        "confusion": stored["confusion"] and np.array(stored["confusion"]),
    }
    left_out: dict[str, Any] = {
        "interval_by_cell": None,
        "by_label": {
            name: with_default(value, math.nan) for name, value in stored.get("by_label", {}).items()
        },
        "ranking": [],
        "representations": {},
    }
    shared = {"metric": stored["metric"], "method": stored["method"], "warnings": [], "by_method": {}}
    rebuilt["slices"] = {
        name: Slice(**shared, **_fields_in(Slice, part), representations={}, _metric=metric)
        for name, part in stored.get("slices", {}).items()
    }
    return Estimate(**_fields_in(Estimate, stored) | rebuilt | left_out, _metric=metric)


def _fields_in(kind: type[Estimate], stored: dict[str, Any]) -> dict[str, Any]:
    return {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
