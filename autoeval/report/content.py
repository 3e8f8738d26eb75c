"""What a report says."""

from collections.abc import Iterator, Mapping

import numpy as np

import autoeval
from autoeval.evidence import Evidence
from autoeval.fitted import Fitted
from autoeval.metaset.gallery import Gallery
from autoeval.report.blocks import Bar, Bars, Block, Chart, Figures, Grid, Heading, Picture, Pictures, Text
from autoeval.report.position import position_chart
from autoeval.result import Estimate, counted, summary

_SIMILAR_SETS = 3
_MOST_CLASSES = 20
_TARGETS_IN_A_TABLE = 5

Targets = Mapping[str, Estimate]


def report_blocks(fitted: Fitted, targets: Targets, command: str | None) -> Iterator[Block]:
    clean, several = fitted.facts.seed_accuracy, len(targets) > 1
    titles = [f"{number}. {name}" if several else name for number, name in enumerate(targets, start=1)]
    titled = dict(zip(titles, targets.values(), strict=True))
    yield Heading("Estimated accuracy", 1)
    if several:
        yield Text(
            f"{len(targets)} targets. On its clean labelled images, the model is right on {clean:.1%}."
        )
    else:
        yield Text(titles[0])
        yield _headline(titled[titles[0]], clean)
    yield Bars([_interval_bar(title, result, clean) for title, result in titled.items()])
    yield Text(
        "The dot is the estimate, the band its 90% interval and the black line the clean accuracy, on a "
        "scale from 0 to 100%. An estimate without labels is only as good as the sample sets' likeness to "
        "the target.",
        "note",
    )
    for title, result in titled.items():
        yield from (Text(f"{title}: " * several + each.message, "warning") for each in result.warnings)
    yield from (Text(f"When fitting: {each.message}", "note") for each in fitted.notices)

    yield Heading("Among the sample sets", 2)
    yield Text(
        f"The estimate is learned from {len(fitted.metaset):,} shifted copies of the labelled images, "
        "on which the model's accuracy is known. A target far from all of them is an extrapolation."
    )
    chart = position_chart(fitted.metaset, list(targets.values()))
    yield Chart(
        chart, "The sample sets' accuracy against their distance from the clean data, with the targets"
    )
    for title, result in titled.items():
        if several:
            yield Heading(title, 2)
            yield Text(f"Estimated accuracy {summary(result)}.")
        yield from _about_target(fitted, result, level=3 if several else 2)
    yield from _methods(fitted, titled)
    yield from _reproduction(fitted, command)


def _headline(result: Estimate, clean: float) -> Figures:
    labelled = f", {result.labels:,} with labels" if result.labels else ", without labels"
    return Figures(
        [
            (f"{result.value:.1%}", f"estimated on {counted(result.images, result.subjects)}{labelled}"),
            ("{:.1%} to {:.1%}".format(*result.interval or (0, 1)), "90% interval"),
            (f"{clean:.1%}", "measured on the clean labelled images"),
        ]
    )


def _interval_bar(title: str, result: Estimate, clean: float) -> Bar:
    low, high = result.interval or (0, 1)
    return Bar(title, f"{result.value:.1%} ({low:.1%} to {high:.1%})", low, high, clean, result.value)


def _about_target(fitted: Fitted, result: Estimate, level: int) -> Iterator[Block]:
    evidence, mix = result._evidence, result.representations["class_mix"]
    assert evidence is not None
    names = fitted.classifier.class_names or [f"class {index}" for index in range(len(mix))]
    yield Heading("What it looks like", level)
    yield from _similar_sets(fitted, evidence)

    yield Heading("Predicted classes", level)
    shown = np.sort(np.argsort(-np.abs(mix - evidence.prior), kind="stable")[:_MOST_CLASSES])
    widest = 1.05 * max(mix[shown].max(), evidence.prior[shown].max())
    part = f" These {len(shown)} of {len(mix):,} classes differ most." if len(shown) < len(mix) else ""
    yield Text(f"Bars are shares of the predictions, and black lines the assumed shares.{part}", "note")
    shares = zip(shown, mix[shown].tolist(), evidence.prior[shown].tolist(), strict=True)
    yield Bars(
        [Bar(names[k], f"{got:.1%} ({due:.1%})", 0, got / widest, due / widest) for k, got, due in shares]
    )

    yield Heading("Most likely to be wrong", level)
    among = f", among a random {evidence.examined:,}" if evidence.examined < result.images else ""
    yield Text(
        f"Images as the model gets them{among}, with its prediction and the chance that it is right.", "note"
    )
    suspects = [
        Picture(each.picture, each.name, f"Predicted {names[each.predicted]}, {each.chance:.0%} likely")
        for each in evidence.suspects
    ]
    yield Pictures(suspects, wide=False)


def _similar_sets(fitted: Fitted, evidence: Evidence) -> Iterator[Block]:
    gallery, pictures = fitted.gallery, [Picture(evidence.strip, "The target", "Random images")]
    if gallery is None:
        yield Text("This evaluator has no pictures of its sample sets. Fit it again to compare.", "note")
    else:
        yield Text(likeness(gallery, evidence))
        for place in gallery.nearest(evidence.look)[:_SIMILAR_SETS]:
            number, strip = gallery.numbers[place], gallery.strips[place]
            if number < 0:
                pictures.append(
                    Picture(strip, f"Clean images: {fitted.facts.seed_accuracy:.1%} right", "No shift")
                )
                continue
            title = f"Sample set {number}: {fitted.metaset.accuracy[number]:.1%} right"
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
    used = " or ".join(dict.fromkeys(result.method for result in targets.values()))
    yield Text(
        f"The estimate above is that of {used}. The others are simpler, and usually less exact. "
        "The last column is each one's RMSE on held-out sample sets, in points.",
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
            values = [targets[title].by_method.get(method) for title in part]
            error = f"{100 * errors[method]:.1f}" if method in errors else "-"
            rows.append([method, *("-" if value is None else f"{value:.1%}" for value in values), error])
        yield Grid(rows)


def _reproduction(fitted: Fitted, command: str | None) -> Iterator[Block]:
    facts, convert = fitted.facts, fitted.classifier.preprocessing
    yield Heading("How to reproduce this", 2)
    rows = [
        ["Setting", "Value"],
        ["autoeval", autoeval.__version__],
        ["Model's input", "{} x {} x {}".format(*convert.shape) + f"; other shapes: {convert.aspect}"],
        *([["Labelled images", f"{facts.seed_images:,}"]] if facts.seed_images else []),
        ["Sample sets", f"{len(fitted.metaset):,} of {facts.set_size:,} images"],
        ["Recipe", f"{facts.recipe['name']}, version {facts.recipe['version']}"],
        ["Seed", str(facts.seed)],
        ["Companion network", "yes" if fitted.classifier.companion else "no"],
    ]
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
