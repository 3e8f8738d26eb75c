"""Runs the command `estimate`, and prints estimates."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import typer

import autoeval
from autoeval.cli.models import ModelChoice
from autoeval.cli.running import check_output, stdout_to_stderr, typed_command
from autoeval.cli.user_code import open_encoder, read_parts
from autoeval.core.errors import InputError
from autoeval.core.text_tables import Rows, defined, print_table
from autoeval.evaluator.result import Estimate, label_rows, summary
from autoeval.report.blocks import encodable
from autoeval.report.writing import check_report, save_report

Results = list[tuple[str, Estimate]]

# The exit status for --fail-under. Bad input exits with 1, and a wrong option with 2.
_TOO_LOW = 3

_WORST_IMAGES = 10

_log = logging.getLogger("autoeval")


def run_estimate(
    evaluator: Path,
    targets: list[str],
    model: str | None,
    loading: dict[str, Any],
    labels: Sequence[Path],
    groups: Sequence[Path],
    settings: dict[str, Any],
    report: Path | None,
) -> Results:
    """Estimates, and writes any report. `loading` is for `open_evaluator`, and `settings` for `estimate`."""
    require_paths([*targets, *labels, *(each for each in groups if each.suffix)])
    for option, files in {"--labels": labels, "--groups": groups}.items():
        if len(files) not in (0, len(targets)):
            raise InputError(
                f"{option} must be given once for each of the {len(targets)} targets, in their order."
            )
    if report is not None:
        check_report(report, len(targets))
        check_output("--report", report, evaluator, *labels, *groups)
    with stdout_to_stderr():
        loaded = open_evaluator(evaluator, model, **loading)
        results = [
            (target, loaded.estimate(target, labels=known, groups=subjects, **settings))
            for target, known, subjects in zip_longest(targets, labels, groups)
        ]
    if report is not None:
        save_report(report, loaded, dict(results), typed_command())
        _log.info(f"Saved {report}.")
    return results


def require_paths(paths: Sequence[str | Path]) -> None:
    for path in paths:
        if not Path(path).exists():
            raise InputError(f"There is no file or folder at {path}.")


def open_evaluator(
    path: Path, model: str | None, parts: Path | None, encoder: str | None, batch_size: int | None
) -> autoeval.Evaluator:
    """An ONNX file is left to `load`, which knows the options that it had in `fit`."""
    opened = None if model is None else model if ModelChoice(model).is_onnx else ModelChoice(model).open()
    own = read_parts(parts).methods
    return autoeval.load(path, model=opened, encoder=open_encoder(encoder), batch_size=batch_size, **own)


def show(results: Results, as_json: bool, fail_under: float | None) -> None:
    if as_json:
        print(json.dumps([_as_json(target, result) for target, result in results], indent=2))
    else:
        for target, result in results:
            print(encodable(f"{target}: estimated {result._metric.title} {summary(result)}"))
            for warning in result.warnings:
                print(encodable(f"Warning: {warning.message}"))
            for rows in _tables(result):
                print_table([[encodable(cell) for cell in row] for row in rows])
    shown = partial(results[0][1]._metric.shown, extra_digits=1)
    if fail_under and (
        low := [f"{name} ({shown(each.value)})" for name, each in results if each.value < fail_under]
    ):
        _log.info(f"Estimated under {shown(fail_under)}: {', '.join(low)}.")
        raise typer.Exit(_TOO_LOW)


def _tables(result: Estimate) -> Iterator[Rows]:
    metric = result._metric
    if result.by_label:
        yield label_rows(result)
    if result.ranking:
        worst = ([each.image, metric.shown(each.dice)] for each in result.ranking[:_WORST_IMAGES])
        yield [["Most likely to be wrong", metric.title.capitalize()], *worst]
    methods = ([name, metric.in_a_table(value)] for name, value in result.by_method.items())
    yield [["Method", "Estimate, %" if metric.percent else metric.title.capitalize()], *methods]


def _as_json(target: str, result: Estimate) -> dict[str, object]:
    by_label = {
        "by_label": {label: defined(dice) for label, dice in result.by_label.items()},
        "interval_by_label": result.interval_by_label,
        "ranking": [each._asdict() for each in result.ranking],
    }
    return {
        "target": target,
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
        **(by_label if result.by_label else {}),
    }
