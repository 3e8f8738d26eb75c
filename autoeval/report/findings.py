"""What a report says of one target's predictions: a classifier's classes, or a segmenter's labels."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from autoeval.data.mask_pictures import LABEL_COLOURS
from autoeval.estimators.by_label import lessons_in
from autoeval.evaluator.result import Estimate, shown, shown_range
from autoeval.evaluator.state import Fitted
from autoeval.report.blocks import Bar, Bars, Block, Heading, Key, Picture, Pictures, Text

_MOST_CLASSES = 20


def interval_bar(
    title: str, value: float, bounds: tuple[float, float] | None, clean: float, metric: str
) -> Bar:
    low, high = bounds or (0, 1)
    return Bar(title, f"{shown(value, metric)} ({shown_range((low, high), metric)})", low, high, clean, value)


def about_classes(fitted: Fitted, result: Estimate, level: int) -> Iterator[Block]:
    evidence, mix = result._evidence, result.representations["class_mix"]
    assert evidence is not None and evidence.prior is not None
    names = fitted.classifier.class_names or [f"class {index}" for index in range(len(mix))]
    yield Heading("Predicted classes", level)
    listed = np.sort(np.argsort(-np.abs(mix - evidence.prior), kind="stable")[:_MOST_CLASSES])
    widest = 1.05 * max(mix[listed].max(), evidence.prior[listed].max())
    part = f" These {len(listed)} of {len(mix):,} classes differ most." if len(listed) < len(mix) else ""
    yield Text(f"Bars are shares of the predictions, and black lines the assumed shares.{part}", "note")
    shares = zip(listed, mix[listed].tolist(), evidence.prior[listed].tolist(), strict=True)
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
        if each.predicted is not None
    ]
    yield Pictures(suspects, wide=False)


def about_labels(fitted: Fitted, result: Estimate, level: int) -> Iterator[Block]:
    assert result._evidence is not None
    names = list(result.by_label)
    if len(names) > 1:
        yield Heading("Each label", level)
        yield Text("Each Dice is a total, from all images' pixels. The estimate above is their mean.", "note")
        clean = {names[at]: each.seed_dice for at, each in lessons_in(fitted.labels).items()}
        bars = [
            interval_bar(name, result.by_label[name], result.interval_by_label[name], dice, "dice")
            for name, dice in clean.items()
        ]
        yield Bars(bars)

    yield Heading("Most likely to be wrong", level)
    yield Key(list(zip(names, cycle(LABEL_COLOURS))), "The model's predictions, over the images in grey.")
    suspects = [
        Picture(each.picture, each.name, f"Estimated Dice {each.chance:.2f}")
        for each in result._evidence.suspects
    ]
    yield Pictures(suspects, wide=False, large=True)
