"""A segmenter's estimate: each label's Dice, and its images from the worst on."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import Notice, listed
from autoeval.core.storage import Arrays, under
from autoeval.data.images import Indices
from autoeval.data.mask_pictures import prediction_picture
from autoeval.data.subjects import effective_count
from autoeval.estimators.base import predict_accuracy
from autoeval.estimators.by_label import label_columns, lessons_in
from autoeval.estimators.coverage import remoteness
from autoeval.estimators.expected_counts import expected_dice, set_scores
from autoeval.estimators.intervals import interval
from autoeval.evaluator.details import Evidence, Suspect, evidence_with, most_suspect
from autoeval.evaluator.result import Estimate, RankedImage
from autoeval.evaluator.state import Fitted
from autoeval.evaluator.warnings import doubt_distance
from autoeval.io.sources import ImageSource
from autoeval.metaset.real import Reading
from autoeval.models.segmenter import Segmenter
from autoeval.representations.masks import MASK_SIGNALS

_SMALLEST_TARGET = 5

# A label's predicted area is in doubt if it is this many times more, or less, than the annotated one.
_AREA_FACTOR = 3


def estimate_dice(
    fitted: Fitted,
    origin: str,
    source: ImageSource,
    reading: Reading,
    units: Indices | None,
    notices: Sequence[Notice],
) -> Estimate:
    segmenter, method, count = fitted.classifier, fitted.facts.method, len(reading.indices)
    assert isinstance(segmenter, Segmenter)
    names, lessons = list(segmenter.scored), lessons_in(fitted.labels)
    row = {name: value[None] for name, value in reading.row.items()}
    columns = {label: label_columns(row, label) for label in lessons}

    def state(estimator: str, label: int) -> Arrays:
        return under(str(label), fitted.estimator_states[estimator])

    found = {
        each.name: {at: predict_accuracy(each, columns[at], state(each.name, at)).item() for at in lessons}
        for each in fitted.methods.estimators
    }
    subjects = count if units is None else effective_count(units)
    # The seed set's subjects are a sample too, which the estimator takes for the truth.
    intervals = {
        at: interval(found[method][at], each.reach, 1 / (1 / subjects + 1 / each.subjects), each.scatter)
        for at, each in lessons.items()
    }
    by_method = {name: float(np.mean(list(values.values()))) for name, values in found.items()}
    low, high = np.mean(list(intervals.values()), axis=0).tolist()
    dice = np.min(
        [expected_dice(state(method, at), columns[at][MASK_SIGNALS.name])[0] for at in lessons], axis=0
    )
    worst_first = np.lexsort((reading.indices, dice))
    ranking = zip(reading.indices[worst_first].tolist(), dice[worst_first].tolist(), strict=True)
    return Estimate(
        value=by_method[method],
        metric=segmenter.metric,
        method=method,
        interval=(low, high),
        warnings=[*notices, *_doubts(fitted, segmenter, reading.row, columns, count)],
        by_method=by_method,
        images=count,
        subjects=None if units is None else len(np.unique(units)),
        by_label={name: found[method].get(at, np.nan) for at, name in enumerate(names)},
        interval_by_label={name: intervals.get(at) for at, name in enumerate(names)},
        ranking=[RankedImage(source.name(index), index, value) for index, value in ranking],
        representations=reading.row,
        _evidence=_evidence(origin, segmenter, source, reading.indices, dice),
    )


def _doubts(
    fitted: Fitted, segmenter: Segmenter, row: Arrays, columns: dict[int, Arrays], count: int
) -> Iterator[Notice]:
    if count < _SMALLEST_TARGET:
        yield Notice(
            "small_target",
            f"The target has only {count} of the {_SMALLEST_TARGET} or more images that an estimate needs: "
            "a label that is absent from them looks as if the model had missed it.",
        )
    names, classes = zip(*segmenter.scored.items(), strict=True)
    if unknown := [name for at, name in enumerate(names) if at not in columns]:
        yield Notice(
            "missing_classes",
            f"Too few annotated images have {listed(unknown)}, which the estimate leaves out.",
        )
    remote = (remoteness(under(str(at), fitted.coverage), set_scores(own)[0]) for at, own in columns.items())
    yield from doubt_distance(fitted, row, max(remote))
    areas = {
        at: (own[MASK_SIGNALS.name][..., 0].mean(), fitted.facts.seed_class_mix[classes[at]])
        for at, own in columns.items()
    }
    if odd := [
        f"{names[at]} on {found:.2%} of the pixels, against {usual:.2%}"
        for at, (found, usual) in areas.items()
        if not usual / _AREA_FACTOR <= found <= usual * _AREA_FACTOR
    ]:
        yield Notice(
            "class_mix",
            f"The model marks {'; '.join(odd[:5])} in the annotated images. If the target really has that "
            "much, the estimate may be too low.",
        )


def _evidence(
    origin: str, segmenter: Segmenter, source: ImageSource, indices: Indices, dice: Float[np.ndarray, " n"]
) -> Evidence:
    estimated = most_suspect(indices, dice)
    order, scored, suspects = np.array(list(estimated)), list(segmenter.scored.values()), []
    for read, batch in source.batches(order, segmenter.preprocessing, segmenter.batch_size):
        predicted = np.asarray(segmenter.run(batch).pixels).argmax(axis=3)
        suspects += [
            Suspect(
                source.name(index),
                None,
                float(dice[estimated[index]]),
                prediction_picture(image, mask, scored),
            )
            for index, image, mask in zip(read.tolist(), batch, predicted, strict=False)
        ]
    return evidence_with(suspects, origin, source, indices, segmenter.preprocessing, None)
