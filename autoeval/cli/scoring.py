"""The work of `score`."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from autoeval.cli.models import ModelChoice
from autoeval.cli.running import prints_aside
from autoeval.data.labels import assumed_names
from autoeval.data.readers import open_labelled
from autoeval.defaults import Aspect
from autoeval.errors import InputError, announced
from autoeval.metrics.accuracy import judge
from autoeval.models.inspection import Size, classifier_for, preprocessing_for
from autoeval.seed_doubts import doubt_predictions

_IMAGES_TO_TRY = 128


def run_score(
    data: Path,
    labels: Path | None,
    choice: ModelChoice,
    classes: list[str] | None,
    size: Size,
    channels: int | None,
    aspect: Aspect | None,
    as_json: bool,
) -> None:
    with prints_aside():
        model, (source, indices, found) = choice.open(), open_labelled(data, labels, classes)
        convert = preprocessing_for(model, source, size, channels, aspect)
        tried = source.read(indices[:: max(1, len(indices) // _IMAGES_TO_TRY)], convert).images
        if not len(tried):
            raise InputError(source.notices[0].message)
        classifier = classifier_for(model, tried, convert, classes)
        names = classifier.class_names or assumed_names(found, classifier.classes)
        judged = judge(replace(classifier, class_names=names), source, indices, found)
    notices = announced(*source.notices, *doubt_predictions(*judged, classifier.classes, names))
    accuracy, count, warnings = judged.accuracy, len(judged.predicted), [asdict(each) for each in notices]
    if as_json:
        result = {"target": str(data), "images": count, "accuracy": accuracy, "warnings": warnings}
        print(json.dumps(result, indent=2))
    else:
        print(f"{data}: accuracy {accuracy:.2%} ({count:,} images)")
