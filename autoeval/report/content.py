"""What a report says: on some targets, or on a monitor's history."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from autoeval.core.errors import in_words
from autoeval.core.version import __version__
from autoeval.evaluator.alerts import Outcome, days_with_slices
from autoeval.evaluator.details import Details
from autoeval.evaluator.results import Estimate, summary, worst_slice
from autoeval.evaluator.state import EvaluatorState
from autoeval.metaset.table import mean_over_labels
from autoeval.methods.ensemble import ENSEMBLE, JOINT
from autoeval.metrics.metric import ACCURACY, Scale
from autoeval.metrics.multilabel import MACRO_F1
from autoeval.report.blocks import Bar, Bars, Block, Chart, Grid, Heading, Key, Picture, Pictures, Text
from autoeval.report.charts import position_chart, timeline_chart
from autoeval.report.slices import about_slices, on_worst_slice
from autoeval.report.verdict import (
    about_classes,
    headline,
    next_steps,
    on_watched,
    verdict_on,
    verdict_on_several,
    worst_first,
    worst_of,
)
from autoeval.shifts.recipe import PHOTO
from autoeval.tasks.task import ClassShares

_MOST_CLASSES = 20


def interval_bar(
    title: str, value: float, bounds: tuple[float, float] | None, clean: float, metric: Scale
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
        clean = {
            names[label]: learned.seed_value for label, learned in state.learned.items() if label is not None
        }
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
    pictures = [Picture(error.jpeg, error.name, error.caption) for error in findings.likely_errors]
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


_SIMILAR_SETS = 2
_MOST_BARS = 4
_TARGETS_IN_A_TABLE = 5

Targets = Mapping[str, Estimate]


def report_blocks(state: EvaluatorState, outcomes: Sequence[Outcome], command: str | None) -> Iterator[Block]:
    several, metric = len(outcomes) > 1, state.task.metric
    titles = [
        f"{number}. {outcome.name}" if several else outcome.name for number, outcome in enumerate(outcomes, 1)
    ]
    titled = dict(zip(titles, outcomes, strict=True))
    yield Heading(f"Estimated {metric.title}", 1)
    yield from _first_screen(titled)
    for title, outcome in titled.items():
        yield from (
            Text(f"{title}: " * several + warning.message, "warning") for warning in outcome.result.warnings
        )

    for title, outcome in titled.items():
        if several:
            yield Heading(title, 2)
            yield Text(f"{verdict_on(outcome).text} The estimate is {summary(outcome.result)}.")
        yield from _about_target(state, outcome, level=3 if several else 2)
    yield from _position(state, [outcome.result for outcome in outcomes])
    yield from (Text(f"When fitting: {notice.message}", "note") for notice in state.notices)
    yield from _methods(state, {title: entry.result for title, entry in titled.items()})
    yield from _reproduction(state, command)


def _first_screen(titled: Mapping[str, Outcome]) -> Iterator[Block]:
    outcomes, worst = list(titled.values()), worst_of(list(titled.values()))
    metric, validation = worst.result._metric, worst.baseline.validation
    verdicts = [verdict_on_several(outcomes) if len(outcomes) > 1 else verdict_on(worst)]
    for outcome in outcomes:
        found = on_watched(outcome, f"{outcome.name}: " * (len(outcomes) > 1))
        verdicts += [verdict for verdict in found if verdict.style == "bad" or outcome is worst]
    yield from worst_first([*verdicts, *on_worst_slice(worst, f"{worst.name}: " * (len(outcomes) > 1))])
    yield headline(worst, " for the worst target," * (len(outcomes) > 1))
    bars = Bars(
        [
            interval_bar(title, entry.result.value, entry.result.interval, validation, metric)
            for title, entry in titled.items()
        ]
    )
    key = Text(
        f"The dot is the estimate, the band its likely range and the black line the {metric.title} in "
        f"validation, from 0 to {'100%' if metric.percent else '1'}.",
        "note",
    )
    # Many bars would push the advice off the first screen.
    if len(outcomes) > _MOST_BARS:
        yield Chart(timeline_chart(outcomes), f"Each target's estimated {metric.title}, with its interval")
    else:
        yield from (bars, key)
    yield from next_steps(worst, worst.name if len(outcomes) > 1 else "")
    if len(outcomes) > _MOST_BARS:
        yield from (bars, key)


def _position(state: EvaluatorState, results: Sequence[Estimate]) -> Iterator[Block]:
    metric = state.task.metric
    yield Heading("How the estimate is made", 2)
    sets = f"{len(state.metaset):,} shifted copies of the labelled images"
    sets += f", on which the model's {metric.title} is known"
    if (
        JOINT in state.representation_states
        and state.record.method == ENSEMBLE
        and metric in (ACCURACY, MACRO_F1)
    ):
        yield Text(
            "The model and any second opinion are calibrated on the labelled images. Their answers on the "
            "target, held to its class mix, give each prediction's chance of being right. The method was "
            f"also tried on {sets}."
        )
    else:
        yield Text(
            f"The estimate is learned from {sets}. It is only as good as their likeness to the target. "
            "A target far from all of them is an extrapolation."
        )
    if "fd" in state.metaset.columns:
        description = (
            f"The sample sets' {metric.title} against their distance from the clean data, with the targets"
        )
        yield Chart(position_chart(state.metaset, results, metric), description)


def _about_target(state: EvaluatorState, outcome: Outcome, level: int) -> Iterator[Block]:
    result = outcome.result
    assert result._details is not None
    yield from about_slices(outcome, level)
    yield from about_classes(outcome, level)
    yield from about_labels(state, result, level)
    yield Heading("What it looks like", level)
    yield from _similar_sets(state, result._details, bool(worst_slice(result)))
    yield from about_predictions(result._details, result.images, level)


def _similar_sets(state: EvaluatorState, details: Details, is_mixed: bool) -> Iterator[Block]:
    """Shows the target beside the clean images and, only if shifts clearly match, beside sets with those."""
    gallery, pictures = state.gallery, [Picture(details.strip, "The target", "Random images")]

    def measured(value: float) -> str:
        return f"{state.task.metric.title} {state.task.metric.shown(value)}"

    if gallery is None:
        yield Text("This evaluator has no pictures of its sample sets. Fit it again to compare.", "note")
    else:
        # The mean appearance of unlike parts says nothing of either.
        shifts = [] if is_mixed else gallery.similar_shifts(details.appearance)
        yield Text("Its parts differ, as their slices show." if is_mixed else _describe_appearance(shifts))
        title = f"Validation images: {measured(state.record.seed_accuracy)}"
        pictures.append(Picture(gallery.strips[0], title, "No shift"))
        if not gallery.strips[0]:
            yield Text("The evaluator keeps no pictures. To compare by eye, fit with --pictures.", "note")
        nearest = gallery.nearest(details.appearance.means)
        for place in [place for place in nearest if set(shifts or ()) & set(gallery.shifts[place])][
            :_SIMILAR_SETS
        ]:
            number = gallery.numbers[place]
            title = f"Sample set {number}: {measured(mean_over_labels(state.metaset)[number])}"
            pictures.append(Picture(gallery.strips[place], title, f"Ops: {', '.join(gallery.ops[place])}."))
    yield Pictures([picture for picture in pictures if picture.jpeg], wide=True)


def _describe_appearance(shifts: list[str] | None) -> str:
    if shifts is None:
        return (
            "No change in its average light, colour, sharpness or framing stands out from chance. That does "
            "not rule out a change in what the images show, or in only some of them."
        )
    if not shifts:
        return "It looks different from the validation images, but no known shift clearly matches the change."
    return f"It looks like {in_words(shifts)}, going by what each shift does to the sample sets."


def _methods(state: EvaluatorState, targets: Targets) -> Iterator[Block]:
    yield Heading("Every method's answer", 2)
    metric = state.task.metric
    unit = ", in points" if metric.percent else ""
    used = " or ".join(dict.fromkeys(result.method for result in targets.values()))
    yield Text(
        f"The estimate above is that of {used}. The others are simpler, and usually less exact. "
        f"The last column is each one's RMSE on held-out sample sets{unit}.",
        "note",
    )
    titles, errors = list(targets), state.record.validation_rmse
    methods = sorted(
        {m for result in targets.values() for m in result.by_method}, key=lambda m: (errors.get(m, 0), m)
    )
    for start in range(0, len(titles), _TARGETS_IN_A_TABLE):
        part = titles[start : start + _TARGETS_IN_A_TABLE]
        rows = [["Method", *(part if len(titles) > 1 else ["Estimate"]), "Error"]]
        for method in methods:
            values = [targets[title].by_method.get(method, np.nan) for title in part]
            error = metric.shown(errors.get(method, np.nan)).removesuffix("%")
            rows.append([method, *(metric.shown(value) for value in values), error])
        yield Grid(rows)


def _reproduction(state: EvaluatorState, command: str | None) -> Iterator[Block]:
    record, convert = state.record, state.model.preprocessing
    yield Heading("How to reproduce this", 2)
    rows = [
        ["Setting", "Value"],
        ["autoeval", __version__],
        ["Model's input", "{} x {} x {}".format(*convert.input_shape) + f"; other shapes: {convert.aspect}"],
        ["Labelled images", f"{record.seed_images:,}"],
        ["Sample sets", f"{len(state.metaset):,} of {record.set_size:,} images"],
        ["Recipe", f"{record.recipe['name']}, version {record.recipe['version']}"],
        ["Seed", str(record.seed)],
    ]
    if thresholds := state.model.thresholds:
        rows.append(["Threshold", ", ".join(f"{threshold:g}" for threshold in thresholds)])
    if shifts := record.recipe.get("shifts"):
        rows.append(["Shifts that the sets are remixed from", str(shifts)])
    for opinion in state.task.opinions:
        if opinion.name in state.models or opinion.is_trained:
            model = state.models.get(opinion.name)
            rows.append([opinion.title, opinion.described(model) if model else "no"])
    yield Grid(rows, prose=True)
    settings = {"sets": len(state.metaset), "set_size": record.set_size, "recipe": record.recipe["name"]}
    if settings["recipe"] == PHOTO.name and shifts != PHOTO.shifts:
        # `fit` chose these shifts itself, which it does only if it also chooses the recipe.
        settings = {"set_size": record.set_size} | ({} if shifts else {"sets": len(state.metaset)})
    arguments = "".join(f"{name}={value!r}, " for name, value in settings.items())
    fit = f"evaluator = autoeval.fit(model, images, labels, {arguments}seed={record.seed})"
    estimate = (
        "estimates = {name: evaluator.estimate(images) for name, images in targets.items()}\n"
        'autoeval.write_report("report.html", evaluator, estimates)'
    )
    yield Text(f"{record.command or fit}\n{command or estimate}", "code")
    if not (record.command and command):
        yield Text("Add any other arguments that the calls in Python had.", "note")


def history_blocks(outcomes: Sequence[Outcome], errors: Sequence[str], command: str) -> Iterator[Block]:
    latest, metric = outcomes[-1], outcomes[-1].result._metric
    alerts = [day for day in outcomes if day.has_any_alert]
    by_figure = defaultdict(list)
    for own in (own for outcome in outcomes for own in outcome.watched):
        by_figure[own.result._metric.heading].append(own)
    yield Heading(f"Estimated {metric.title} over time", 1)
    yield from (Text(f"Not up to date: {error}", "warning") for error in errors)
    opening = f"{latest.name}: "
    yield from worst_first(
        [verdict_on(latest, opening), *on_watched(latest, opening), *on_worst_slice(latest)]
    )
    yield from _over_time(outcomes)
    yield from next_steps(latest, latest.name)
    last = f" The last was on {alerts[-1].name}." if alerts else ""
    yield Text(f"{len(alerts):,} of {len(outcomes):,} folders raised an alert.{last}")
    yield from (Text(f"{latest.name}: {warning.message}", "warning") for warning in latest.result.warnings)
    for day in days_with_slices(outcomes):
        yield from about_slices(day, 2, f" in {day.name}")
    for heading, days in by_figure.items():
        yield Heading(f"{heading} over time", 2)
        yield from _over_time(days, f" for {days[-1].name}" * (days[-1].name != latest.name))
        yield _every_folder(days)
    yield from about_classes(latest, 2)

    yield Heading(f"{metric.heading} of every folder" if by_figure else "Every folder", 2)
    yield _every_folder(outcomes)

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


def _over_time(days: Sequence[Outcome], which: str = "") -> Iterator[Block]:
    title = days[-1].result._metric.title
    yield headline(days[-1], which)
    description = f"The estimated {title} of each folder, with its interval, the validation level and alerts"
    yield Chart(timeline_chart(days), description)


def _every_folder(days: Sequence[Outcome]) -> Grid:
    header = ["Folder", "Alert", "Estimate", "90% interval", "With labels", "Images", "Warned"]
    return Grid([header, *reversed([_row(number, day) for number, day in enumerate(days, start=1)])])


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
