"""An estimate as JSON values, as the commands print it and as a monitor's history keeps it."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from autoeval.core.errors import Notice
from autoeval.core.text_tables import defined
from autoeval.evaluator.result import Estimate
from autoeval.metrics.base import Metric

# With more classes, the confusion matrix would make up nearly all of the text.
_MOST_CLASSES_IN_A_MATRIX = 100


def as_json(result: Estimate) -> dict[str, Any]:
    by_label = {
        "by_label": {label: defined(dice) for label, dice in result.by_label.items()},
        "interval_by_label": result.interval_by_label,
        "ranking": [each._asdict() for each in result.ranking],
    }

    def matrix(values: np.ndarray | None) -> Any:
        return None if values is None or len(values) > _MOST_CLASSES_IN_A_MATRIX else values.tolist()

    return {
        "images": result.images,
        "subjects": result.subjects,
        "labels": result.labels,
        "metric": result.metric,
        "method": result.method,
        "value": result.value,
        "accuracy": defined(result.accuracy),
        "interval": result.interval,
        "warnings": [asdict(warning) for warning in result.warnings],
        "by_method": result.by_method,
        "interval_by_method": result.interval_by_method,
        "class_mix": result.class_mix,
        "unknown_share": result.unknown_share,
        "metrics": result.metrics,
        "interval_by_metric": result.interval_by_metric,
        "by_class": result.by_class,
        "interval_by_class": result.interval_by_class,
        "classes": result.classes,
        "confusion": matrix(result.confusion),
        "interval_by_cell": matrix(result.interval_by_cell),
        **(by_label if result.by_label else {}),
    }


def from_json(stored: dict[str, Any], metric: Metric) -> Estimate:
    """Rebuilds as much of an estimate as a report over time reads. Intervals stay lists."""
    plain = {each.name: stored[each.name] for each in fields(Estimate) if each.name in stored}
    rebuilt: dict[str, Any] = {
        "warnings": [Notice(**each) for each in stored["warnings"]],
        "confusion": stored["confusion"] and np.array(stored["confusion"]),
    }
    left_out: dict[str, Any] = {
        "interval_by_cell": None,
        "by_label": {},
        "ranking": [],
        "representations": {},
    }
    return Estimate(**plain | rebuilt | left_out, _metric=metric)
