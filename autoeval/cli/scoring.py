"""Runs the command `score`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import autoeval
from autoeval.audit.score_result import Score, summary_lines
from autoeval.cli.models import ModelChoice
from autoeval.cli.running import stdout_to_stderr
from autoeval.core.errors import InputError, logged
from autoeval.core.text_tables import Rows, points, print_table

# The most classes that fit in a terminal as a confusion matrix, and as a list.
_MOST_IN_A_MATRIX, _MOST_IN_A_LIST = 12, 30


def run_score(
    data: Path, labels: Path | None, choice: ModelChoice, settings: dict[str, Any], as_json: bool
) -> None:
    """Scores and prints. `settings` are further arguments of `score`."""
    # Without --model, the name is empty.
    if not choice.name and choice != ModelChoice(""):
        raise InputError(
            "--layout, --bgr, --scale, --mean, --std and --outputs describe a model, and need --model."
        )
    with stdout_to_stderr():
        result = autoeval.score(data, labels, model=choice.open() if choice.name else None, **settings)
    if as_json:
        logged(*result.warnings)
        print(json.dumps({"target": str(data), **asdict(result)}, indent=2))
        return
    print(f"{data}: accuracy {result.accuracy:.2%} ({result.images:,} images)")
    print_table(_matrix(result) if len(result.classes) <= _MOST_IN_A_MATRIX else _worst_classes(result))
    print("\n".join(summary_lines(result)), flush=True)
    logged(*result.warnings)


def _matrix(result: Score) -> Rows:
    precision, recall = (
        [points(each[name]) for each in result.by_class.values()] for name in ("precision", "recall")
    )
    rows = zip(result.classes, result.confusion or (), recall, strict=True)
    return [
        ["True \\ predicted", *result.classes, "Recall, %"],
        *([name, *map(str, counts), share] for name, counts, share in rows),
        *([["Precision, %", *precision, ""]] if len(precision) <= 6 else []),
    ]


def _worst_classes(result: Score) -> Rows:
    labelled = [each for each in result.by_class.items() if each[1]["images"]]
    worst = sorted(labelled, key=lambda each: each[1]["recall"] or 0)
    return [
        ["Class, from the lowest recall", "Images", "Precision, %", "Recall, %"],
        *(
            [name, f"{c['images']:,}", points(c["precision"]), points(c["recall"])]
            for name, c in worst[:_MOST_IN_A_LIST]
        ),
    ]
