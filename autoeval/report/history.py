"""What a monitor's report says."""

from collections.abc import Iterator, Sequence

from autoeval.evaluator.outcome import Outcome
from autoeval.report.blocks import Block, Chart, Grid, Heading, Text
from autoeval.report.classes import about_classes
from autoeval.report.timeline import timeline_chart
from autoeval.report.verdict import headline, next_steps, verdict_on


def history_blocks(outcomes: Sequence[Outcome], errors: Sequence[str], command: str) -> Iterator[Block]:
    latest, metric = outcomes[-1], outcomes[-1].result._metric
    alerts = [each for each in outcomes if each.is_alert]
    yield Heading(f"Estimated {metric.title} over time", 1)
    yield from (Text(f"Not up to date: {each}", "warning") for each in errors)
    yield verdict_on(latest, f"{latest.name}: ")
    yield headline(latest)
    description = (
        f"The estimated {metric.title} of each folder, with its interval, the validation level and alerts"
    )
    yield Chart(timeline_chart(outcomes), description)
    yield from next_steps(latest, latest.name)
    last = f" The last was on {alerts[-1].name}." if alerts else ""
    yield Text(f"{len(alerts):,} of {len(outcomes):,} folders raised an alert.{last}")
    yield from (Text(f"{latest.name}: {each.message}", "warning") for each in latest.result.warnings)
    yield from about_classes(latest, 2)

    yield Heading("Every folder", 2)
    header = ["Folder", "Alert", "Estimate", "90% interval", "With labels", "Images", "Warned"]
    yield Grid([header, *reversed([_row(number, each) for number, each in enumerate(outcomes, start=1)])])

    yield Heading("Method", 2)
    required = (
        f", or below the required {metric.rounded(latest.fail_under, True)}" if latest.fail_under else ""
    )
    threshold = metric.shown(max(0, latest.baseline.threshold(latest.result)))
    yield Text(
        f"Estimates are made without labels, by {latest.result.method}. An alert means that one is further "
        f"below the usual level than chance explains{required}. For {latest.name}, a drop begins at "
        f"{threshold}. The usual level comes from the validation images and from the first folders without "
        "a drop. The intervals also allow for changes in the images that mislead the estimate."
    )
    yield Text(command, "code")


def _row(number: int, outcome: Outcome) -> list[str]:
    result, truth, metric = outcome.result, outcome.truth, outcome.result._metric
    bounds = f" ({metric.shown_range(truth.interval)})" if truth and truth.interval else ""
    return [
        f"{number}. {outcome.name}",
        "drop" if outcome.has_dropped else "too low" if outcome.is_too_low else "-",
        metric.shown(result.value),
        metric.shown_range(result.interval),
        metric.shown(truth.value) + bounds if truth else "-",
        f"{result.images:,}",
        "yes" if result.warnings else "-",
    ]
