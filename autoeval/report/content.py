"""What a report says."""

from collections.abc import Iterator, Mapping

import numpy as np

from autoeval.core.version import __version__
from autoeval.estimators.by_label import mean_over_labels
from autoeval.evaluator.details import Evidence
from autoeval.evaluator.result import METRIC_NAMES, Estimate, counted, shown, shown_range, summary
from autoeval.evaluator.state import Fitted
from autoeval.metaset.gallery import Gallery
from autoeval.report.blocks import Bars, Block, Chart, Figures, Grid, Heading, Picture, Pictures, Text
from autoeval.report.findings import about_classes, about_labels, interval_bar
from autoeval.report.position import position_chart

_SIMILAR_SETS = 3
_TARGETS_IN_A_TABLE = 5

Targets = Mapping[str, Estimate]


def report_blocks(fitted: Fitted, targets: Targets, command: str | None) -> Iterator[Block]:
    clean, several, metric = fitted.facts.seed_accuracy, len(targets) > 1, fitted.classifier.metric
    noun = METRIC_NAMES[metric]
    titles = [f"{number}. {name}" if several else name for number, name in enumerate(targets, start=1)]
    titled = dict(zip(titles, targets.values(), strict=True))
    yield Heading(f"Estimated {noun}", 1)
    if several:
        yield Text(
            f"{len(targets)} targets. On its clean labelled images, the model's {noun} is "
            f"{shown(clean, metric)}."
        )
    else:
        yield Text(titles[0])
        yield _headline(titled[titles[0]], clean)
    yield Bars(
        [interval_bar(title, each.value, each.interval, clean, metric) for title, each in titled.items()]
    )
    yield Text(
        f"The dot is the estimate, the band its 90% interval and the black line the clean {noun}, on a scale "
        f"from 0 to {'100%' if metric == 'accuracy' else '1'}. An estimate without labels is only as good as "
        "the sample sets' likeness to the target.",
        "note",
    )
    for title, result in titled.items():
        yield from (Text(f"{title}: " * several + each.message, "warning") for each in result.warnings)
    yield from (Text(f"When fitting: {each.message}", "note") for each in fitted.notices)

    yield Heading("Among the sample sets", 2)
    yield Text(
        f"The estimate is learned from {len(fitted.metaset):,} shifted copies of the labelled images, "
        f"on which the model's {noun} is known. A target far from all of them is an extrapolation."
    )
    chart = position_chart(fitted.metaset, list(targets.values()), metric)
    yield Chart(
        chart, f"The sample sets' {noun} against their distance from the clean data, with the targets"
    )
    for title, result in titled.items():
        if several:
            yield Heading(title, 2)
            yield Text(f"Estimated {noun} {summary(result)}.")
        yield from _about_target(fitted, result, level=3 if several else 2)
    yield from _methods(fitted, titled)
    yield from _reproduction(fitted, command)


def _headline(result: Estimate, clean: float) -> Figures:
    labelled = f", {result.labels:,} with labels" if result.labels else ", without labels"
    return Figures(
        [
            (
                shown(result.value, result.metric),
                f"estimated on {counted(result.images, result.subjects)}{labelled}",
            ),
            (shown_range(result.interval or (0, 1), result.metric), "90% interval"),
            (shown(clean, result.metric), "measured on the clean labelled images"),
        ]
    )


def _about_target(fitted: Fitted, result: Estimate, level: int) -> Iterator[Block]:
    assert result._evidence is not None
    looks: list[Block] = [Heading("What it looks like", level), *_similar_sets(fitted, result._evidence)]
    if result.metric == "dice":
        yield from (*about_labels(fitted, result, level), *looks)
    else:
        yield from (*looks, *about_classes(fitted, result, level))


def _similar_sets(fitted: Fitted, evidence: Evidence) -> Iterator[Block]:
    gallery, pictures = fitted.gallery, [Picture(evidence.strip, "The target", "Random images")]

    def measured(value: float) -> str:
        return (
            f"{value:.1%} right" if fitted.classifier.metric == "accuracy" else f"Dice {shown(value, 'dice')}"
        )

    if gallery is None:
        yield Text("This evaluator has no pictures of its sample sets. Fit it again to compare.", "note")
    else:
        yield Text(likeness(gallery, evidence))
        for place in gallery.nearest(evidence.look)[:_SIMILAR_SETS]:
            number, strip = gallery.numbers[place], gallery.strips[place]
            if number < 0:
                pictures.append(
                    Picture(strip, f"Clean images: {measured(fitted.facts.seed_accuracy)}", "No shift")
                )
                continue
            title = f"Sample set {number}: {measured(mean_over_labels(fitted.metaset)[number])}"
            shifts, ops = ", ".join(gallery.shifts[place]), ", ".join(gallery.ops[place])
            pictures.append(
                Picture(
                    strip, title, f"{shifts[:1].upper()}{shifts[1:] or 'No shift'}. Ops: {ops or 'none'}."
                )
            )
    yield Pictures(pictures, wide=True)


def likeness(gallery: Gallery, evidence: Evidence) -> str:
    shifts = gallery.likeness(evidence.look)
    if shifts is None:
        return "In light, colour, sharpness and framing, it looks like the clean images."
    if not shifts:
        return "None of the sample sets' shifts explains much of its look."
    named = " and ".join(filter(None, [", ".join(shifts[:-1]), shifts[-1]]))
    return f"It looks like {named}, going by what each shift does to the sample sets."


def _methods(fitted: Fitted, targets: Targets) -> Iterator[Block]:
    yield Heading("Every method's answer", 2)
    metric = fitted.classifier.metric
    unit = ", in points" if metric == "accuracy" else ""
    used = " or ".join(dict.fromkeys(result.method for result in targets.values()))
    yield Text(
        f"The estimate above is that of {used}. The others are simpler, and usually less exact. "
        f"The last column is each one's RMSE on held-out sample sets{unit}.",
        "note",
    )
    titles, errors = list(targets), fitted.facts.validation_rmse
    methods = sorted(
        {m for result in targets.values() for m in result.by_method}, key=lambda m: (errors.get(m, 0), m)
    )
    for start in range(0, len(titles), _TARGETS_IN_A_TABLE):
        part = titles[start : start + _TARGETS_IN_A_TABLE]
        rows = [["Method", *(part if len(titles) > 1 else ["Estimate"]), "Error"]]
        for method in methods:
            values = [targets[title].by_method.get(method, np.nan) for title in part]
            error = shown(errors.get(method, np.nan), metric).removesuffix("%")
            rows.append([method, *(shown(value, metric) for value in values), error])
        yield Grid(rows)


def _reproduction(fitted: Fitted, command: str | None) -> Iterator[Block]:
    facts, convert = fitted.facts, fitted.classifier.preprocessing
    yield Heading("How to reproduce this", 2)
    rows = [
        ["Setting", "Value"],
        ["autoeval", __version__],
        ["Model's input", "{} x {} x {}".format(*convert.shape) + f"; other shapes: {convert.aspect}"],
        *([["Labelled images", f"{facts.seed_images:,}"]] if facts.seed_images else []),
        ["Sample sets", f"{len(fitted.metaset):,} of {facts.set_size:,} images"],
        ["Recipe", f"{facts.recipe['name']}, version {facts.recipe['version']}"],
        ["Seed", str(facts.seed)],
    ]
    if fitted.classifier.metric == "accuracy":
        rows.append(["Companion network", "yes" if fitted.classifier.companion else "no"])
    yield Grid(rows, prose=True)
    fit = (
        f"evaluator = autoeval.fit(model, images, labels, sets={len(fitted.metaset)}, "
        f"set_size={facts.set_size}, recipe={facts.recipe['name']!r}, seed={facts.seed})"
    )
    estimate = (
        "estimates = {name: evaluator.estimate(images) for name, images in targets.items()}\n"
        'autoeval.write_report("report.html", evaluator, estimates)'
    )
    yield Text(f"{facts.command or fit}\n{command or estimate}", "code")
    if not (facts.command and command):
        yield Text("Add any other arguments that the calls in Python had.", "note")
