"""What a report says of a target's slices: the worst on its first screen, and then all of them."""

from collections.abc import Iterator

from autoeval.evaluator.alerts import Outcome
from autoeval.evaluator.results import Estimate, Slice, dropped_slices, slice_rows, worst_slice
from autoeval.evaluator.slices import MOST_DESCRIBED
from autoeval.metrics.metric import ACCURACY
from autoeval.report.blocks import Block, Grid, Heading, Picture, Pictures, Text

_MOST_IN_THE_TABLE = 30
# The slices' mean is worth telling from the whole target's estimate if they are this far apart.
_LARGE_GAP = 0.03


def on_worst_slice(outcome: Outcome, opening: str = "") -> list[Text]:
    """The verdict on the worst slice, if it has dropped and some other has not."""
    if not (line := worst_slice(outcome.result)):
        return []
    return [Text(f"{opening}{line}.", "bad" if outcome.needs_action else "unsure")]


def about_slices(outcome: Outcome, level: int, which: str = "") -> Iterator[Block]:
    """`which` says which target is meant, if the heading must."""
    result, metric = outcome.result, outcome.result._metric
    if result.sliced_by is None:
        return
    yield Heading(f"Where the model fails{which}", level)
    if not result.slices:
        yield Text("No group of images stands out as both new and worse than the others.")
        return
    dropped = list(dropped_slices(result).items())[:MOST_DESCRIBED]
    if not dropped:
        yield Text(f"No slice shows a clear drop from {metric.rounded(outcome.baseline.validation)}.")
    pictures = [
        Picture(part._strip, f"{name}: {_estimated(part)}", _caption(part, outcome.baseline.validation))
        for name, part in dropped
    ]
    yield from [Pictures(pictures, wide=True)] * bool(pictures)
    yield Grid(slice_rows(result, _MOST_IN_THE_TABLE))
    yield Text(f"Each slice is estimated on its own, without labels.{_by_parts(result)}", "note")


def _estimated(part: Slice) -> str:
    bounds = f" ({part._metric.shown_range(part.interval)})" if part.interval else ""
    return f"{part._metric.title} {part._metric.shown(part.value)}{bounds}"


def _caption(part: Slice, validation: float) -> str:
    caption = f"{part.description}{', compared with the validation images' * bool(part.differences)}."
    if not part.interval or part.interval[1] >= validation:
        caption += " The drop is likely, but its interval does not rule out that there is none."
    return caption + f" For example: {', '.join(part.examples[:2])}." * bool(part.examples)


def _by_parts(result: Estimate) -> str:
    if any(warning.code == "unknown_classes" for warning in result.warnings):
        return " A slice that is made up of unknown classes gets too high an estimate."
    mean = sum(part.share * part.value for part in result.slices.values())
    is_apart = result.metric == ACCURACY.name and not result.labels and abs(mean - result.value) > _LARGE_GAP
    return (
        f" Together they come to {ACCURACY.rounded(mean)}. The whole target's estimate assumes that all "
        "images have changed alike, so the slices are usually nearer the truth."
    ) * bool(is_apart and worst_slice(result))
