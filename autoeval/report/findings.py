"""What a report says of one target's predictions."""

from collections.abc import Iterator

import numpy as np

from autoeval.evaluator.details import Details
from autoeval.evaluator.result import Estimate
from autoeval.evaluator.state import EvaluatorState
from autoeval.metrics.base import Metric
from autoeval.report.blocks import Bar, Bars, Block, Heading, Key, Picture, Pictures, Text
from autoeval.tasks.inputs import ClassShares

_MOST_CLASSES = 20


def interval_bar(
    title: str, value: float, bounds: tuple[float, float] | None, clean: float, metric: Metric
) -> Bar:
    low, high = bounds or (0, 1)
    return Bar(title, f"{metric.shown(value)} ({metric.shown_range((low, high))})", low, high, clean, value)


def about_labels(state: EvaluatorState, result: Estimate, level: int) -> Iterator[Block]:
    names, metric = list(result.by_label), state.task.metric
    if len(names) > 1:
        yield Heading("Each label", level)
        yield Text(
            f"Each label's {metric.title} is a total over all images. The estimate above is their mean.",
            "note",
        )
        clean = {names[label]: each.seed_value for label, each in state.learned.items() if label is not None}
        bars = [
            interval_bar(name, result.by_label[name], result.interval_by_label[name], value, metric)
            for name, value in clean.items()
        ]
        yield Bars(bars)


def about_predictions(details: Details, images: int, level: int) -> Iterator[Block]:
    if (findings := details.findings) is None:
        return
    if findings.class_shares is not None:
        yield from _class_shares(findings.class_shares, level)
    yield Heading("Most likely to be wrong", level)
    note = findings.note + (
        f" They are from a random {details.examined:,}." if details.examined < images else ""
    )
    yield Key(list(findings.colours), note) if findings.colours else Text(note, "note")
    pictures = [Picture(each.jpeg, each.name, each.caption) for each in findings.likely_errors]
    yield Pictures(pictures, wide=False, large=bool(findings.colours))


def _class_shares(shares: ClassShares, level: int) -> Iterator[Block]:
    names, predicted, assumed = shares
    shown = np.sort(np.argsort(-np.abs(predicted - assumed), kind="stable")[:_MOST_CLASSES])
    widest = 1.05 * max(predicted[shown].max(), assumed[shown].max())
    part = f" These {len(shown)} of {len(names):,} classes differ most." if len(shown) < len(names) else ""
    yield Heading("Predicted classes", level)
    yield Text(f"Bars are shares of the predictions, and black lines the assumed shares.{part}", "note")
    rows = zip(shown, predicted[shown].tolist(), assumed[shown].tolist(), strict=True)
    yield Bars(
        [
            Bar(names[k], f"{share:.1%} ({prior:.1%})", 0, share / widest, prior / widest)
            for k, share, prior in rows
        ]
    )
