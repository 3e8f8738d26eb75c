"""Runs the command `rank`, and prints its result."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import autoeval
from autoeval.cli.estimating import require_paths
from autoeval.cli.models import ModelChoice, open_together
from autoeval.cli.running import stdout_to_stderr
from autoeval.core.errors import InputError
from autoeval.core.text_tables import print_table
from autoeval.evaluator.ranking import RankedModel


def run_rank(
    choices: list[ModelChoice], labelled: Path, labels: Path | None, target: Path, settings: dict[str, Any]
) -> list[RankedModel]:
    """`settings` are further arguments of `rank`."""
    require_paths([labelled, target])
    name, count = Counter(each.name for each in choices).most_common(1)[0]
    if count > 1:
        raise InputError(f"--model {name} is given {count} times.")
    with stdout_to_stderr():
        return autoeval.rank(open_together(choices), labelled, labels, target, **settings)


def show_ranking(rows: list[RankedModel], as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(_as_json, rows)), indent=2))
        return
    metric = rows[0].estimate._metric
    cells = [
        [
            row.name,
            metric.shown(row.value),
            metric.shown_range(row.interval),
            metric.shown(row.seed_accuracy),
        ]
        for row in rows
    ]
    print_table([["Model", f"Estimated {metric.title}", "90% interval", "On the labelled images"], *cells])
    for row in rows:
        for warning in row.estimate.warnings:
            print(f"Warning: {row.name}: {warning.message}")


def _as_json(row: RankedModel) -> dict[str, Any]:
    figures = {name: getattr(row, name) for name in ("name", "value", "interval", "seed_accuracy")}
    return figures | {"warnings": list(map(asdict, row.estimate.warnings))}
