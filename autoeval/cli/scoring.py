"""The work of `score`."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from autoeval.cli.models import ModelChoice
from autoeval.cli.running import prints_aside
from autoeval.data.labels import assumed_names
from autoeval.data.readers import open_labelled
from autoeval.defaults import Aspect
from autoeval.errors import InputError, announced
from autoeval.metrics.accuracy import hits_of
from autoeval.models.inspection import Size, classifier_for, preprocessing_for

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
        model, (source, indices, found) = choice.open(), open_labelled(data, labels)
        convert = preprocessing_for(model, source, size, channels, aspect)
        tried = source.read(indices[:: max(1, len(indices) // _IMAGES_TO_TRY)], convert).images
        if not len(tried):
            raise InputError(source.notices[0].message)
        classifier = classifier_for(model, tried, convert, classes)
        names = classifier.class_names or assumed_names(found, classifier.classes)
        hits = hits_of(replace(classifier, class_names=names), source, indices, found)
    accuracy, warnings = float(np.mean(hits)), [asdict(each) for each in announced(*source.notices)]
    if as_json:
        result = {"target": str(data), "images": len(hits), "accuracy": accuracy, "warnings": warnings}
        print(json.dumps(result, indent=2))
    else:
        print(f"{data}: accuracy {accuracy:.2%} ({len(hits):,} images)")
