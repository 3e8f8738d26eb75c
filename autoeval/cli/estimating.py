"""Runs the commands `estimate` and `monitor`, and prints estimates."""

import hashlib
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import typer

import autoeval
from autoeval.cli.models import named_model, open_encoder, read_parts
from autoeval.cli.running import check_output, stdout_to_stderr, typed_command
from autoeval.core.errors import InputError
from autoeval.core.paths import as_path
from autoeval.core.storage import PathLike, check_writable, write_text
from autoeval.core.tables import check_replaceable, escape_formula, print_table, write_table
from autoeval.evaluator.alerts import Outcome, checked_for, why_lacking
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.results import (
    Estimate,
    about_figure,
    class_rows,
    label_rows,
    metric_lines,
    slice_rows,
    summary,
    with_interval,
    worst_slice,
)
from autoeval.evaluator.slices import with_usual_slicing
from autoeval.io.files import Files
from autoeval.io.predictions import is_number
from autoeval.io.shards import shards_at
from autoeval.metrics.figures import Watched, checked_watched, scale_of
from autoeval.monitoring.history import Day, locked, write_history
from autoeval.monitoring.monitor import Concern, concerns_of, update_history
from autoeval.monitoring.pictures import with_pictures
from autoeval.report.writing import check_report, save_history_report, save_report
from autoeval.tasks.choice import TASKS

Results = list[tuple[str, Estimate]]

# The exit status for --fail-under and for alerts. Bad input exits with 1, and a wrong option with 2.
TOO_LOW = 3

_PREDICTIONS = ("target", "image", "prediction", "chance")

_WORST_IMAGES = _WORST_CLASSES = 10
_WORST_SLICES = 30

_log = logging.getLogger("autoeval")


def run_estimate(
    evaluator: Path,
    targets: list[Files],
    model: str | None,
    loading: dict[str, Any],
    labels: Sequence[Path],
    groups: Sequence[Path],
    settings: dict[str, Any],
    report: Path | None,
    predictions: Path | None,
    typed: Watched,
) -> tuple[Results, Watched]:
    """Estimates, and writes any files. Also returns the `typed` floors under their figures' names.

    `loading` is for `open_evaluator`, and `settings` for `estimate`.
    """
    require_paths([*targets, *labels, *(group for group in groups if group.suffix)])
    for option, files in {"--labels": labels, "--groups": groups}.items():
        if len(files) not in (0, len(targets)):
            raise InputError(
                f"{option} must be given once for each of the {len(targets)} targets, in their order."
            )
    if report is not None:
        check_report(report, len(targets))
        check_output("--report", report, evaluator, *labels, *groups)
    header = (*_PREDICTIONS, *["slice"] * ("by" in settings))
    if predictions is not None:
        check_output("--predictions", predictions, evaluator, *labels, *groups, *targets)
        check_replaceable(
            predictions, header, None if _is_sealed(predictions) else lambda row: is_number(row[3])
        )
    with stdout_to_stderr():
        loaded = open_evaluator(evaluator, model, **loading)
        loaded._state.task.require(**{"--predictions": predictions is not None})
        floors = checked_for(loaded._state, typed)
        settings = with_usual_slicing(loaded._state, settings) if report else settings
        results = [
            (str(target), loaded.estimate(target, labels=known, groups=subjects, **settings))
            for target, known, subjects in zip_longest(targets, labels, groups)
        ]
        if predictions is not None:
            _write_predictions(predictions, header, results)
            _log.info(f"Saved {predictions}.")
    if report is not None:
        save_report(report, loaded, dict(results), typed_command(), floors)
        _log.info(f"Saved {report}.")
    return results, floors


def for_classifier(typed: Watched, classes: Sequence[str]) -> Watched:
    """Likewise names the floors without an evaluator."""
    return checked_watched(typed, TASKS["classification"].figure_names(classes))


def require_paths(paths: Sequence[PathLike]) -> None:
    for path in paths:
        if not as_path(path).exists() and not shards_at(path):
            raise InputError(f"There is no file or folder at {path}.")


def open_evaluator(
    path: Path, model: str | None, parts: Path | None, encoder: str | None, batch_size: int | None
) -> autoeval.Evaluator:
    opened = None if model is None else named_model(model)
    own = read_parts(parts).methods
    return autoeval.load(path, model=opened, encoder=open_encoder(encoder), batch_size=batch_size, **own)


def show(results: Results, as_json: bool, floors: Watched, methods: bool = False) -> None:
    """One target is shown in full. Of several, each gets one line, and its warnings go to standard error."""
    if as_json:
        print(json.dumps([{"target": name, **result.to_dict()} for name, result in results], indent=2))
    else:
        for target, result in results:
            print(f"{target}: estimated {result._metric.title} {summary(result)}", flush=True)
            if len(results) == 1:
                _show_details(result)
            else:
                _show_slices(result)
                for warning in result.warnings:
                    _log.warning(f"{target}: {warning.message}")
            if len(results) == 1 or methods:
                _show_methods(result)
    failures = [
        line for figure, floor in floors.items() if floor for line in _failures(results, figure, floor)
    ]
    if failures:
        _log.info("\n".join(failures))
        raise typer.Exit(TOO_LOW)


def _failures(results: Results, figure: str, floor: float) -> Iterator[str]:
    """A figure without an estimate meets no requirement."""
    views, scale = [(name, about_figure(result, figure)) for name, result in results], scale_of(figure)
    shown, which = partial(scale.shown, extra_digits=1), f" {scale.title}" * (figure != results[0][1].metric)
    if low := [f"{name} ({shown(view.value)})" for name, view in views if view and view.value < floor]:
        yield f"Estimated{which} under {shown(floor)}: {', '.join(low)}."
    if lacking := [name for name, view in views if view is None]:
        yield f"{why_lacking(figure)}: {', '.join(lacking)}."


def _show_details(result: Estimate) -> None:
    metric = result._metric
    for warning in result.warnings:
        print(f"Warning: {warning.message}")
    _show_slices(result)
    if result.by_class:
        print("; ".join(metric_lines(result)))
        print_table(class_rows(result, _WORST_CLASSES))
    if result.by_label:
        print_table(label_rows(result))
    if result.ranking:
        worst = ([ranked.image, metric.shown(ranked.dice)] for ranked in result.ranking[:_WORST_IMAGES])
        print_table([["Most likely to be wrong", metric.heading], *worst])


def _show_slices(result: Estimate) -> None:
    if worst := worst_slice(result):
        print(f"{worst}.")
    if result.slices:
        print_table(slice_rows(result, _WORST_SLICES))
    elif result.sliced_by:
        _log.info("No group of images stands out as both new and worse than the others.")


def _show_methods(result: Estimate) -> None:
    metric = result._metric
    methods = ([name, metric.in_a_table(value)] for name, value in result.by_method.items())
    print_table([["Method", "Estimate, %" if metric.percent else metric.heading], *methods])


def _write_predictions(path: Path, header: Sequence[str], results: Results) -> None:
    rows = [
        [target, image, prediction, str(round(chance, 4)), *part][: len(header)]
        for target, result in results
        for image, prediction, chance, *part in result.to_pandas().itertuples(index=False)
    ]
    again = {tuple(str(escape_formula(cell)) for cell in row) for row in rows}
    write_table(path, header, rows, None if _is_sealed(path) else lambda row: tuple(row) in again)
    write_text(*_seal_of(path))


def _seal_of(table: Path) -> tuple[Path, str]:
    """Returns the hidden file for a table's checksum, and that checksum."""
    real = check_writable(table)
    return real.with_name(f".{real.name}.sha256"), hashlib.sha256(real.read_bytes()).hexdigest()


def _is_sealed(table: Path) -> bool:
    """A typed correction looks like any prediction. Only the checksum shows that the table has none."""
    if not check_writable(table).exists():
        return False
    seal, checksum = _seal_of(table)
    return seal.exists() and seal.read_bytes() == checksum.encode()


def run_monitor(
    evaluator: Path,
    folder: Files,
    history_file: Path,
    open_evaluator: Callable[[], Evaluator],
    settings: dict[str, Any],
    report: Path | None,
    watched: Watched,
    as_json: bool,
) -> None:
    """Updates the history, and prints. `settings` are for `estimate`."""
    require_paths([evaluator, folder])
    check_output("--history", history_file, evaluator)
    if report is not None:
        check_report(report, 1)
        if report.resolve() in (history_file.resolve(), evaluator.resolve()):
            raise InputError(f"--report {report} is also an input, and would be overwritten.")
    # cron mails whatever is printed, so without a terminal only concerns and errors are.
    if not (is_watched := sys.stdout.isatty() or sys.stderr.isatty()):
        _log.setLevel(logging.ERROR)
    with locked(history_file):
        with stdout_to_stderr():
            history, present, errors, outcomes = update_history(
                history_file, folder, evaluator, open_evaluator, settings, report, watched
            )
        records = history.records()
        concerns = {outcome.name: concerns_of(outcome, records[outcome.name]) for outcome in outcomes}
        # A concern is raised only once, and the newest day's for as long as it is the newest.
        news = {
            name: [
                concern
                for concern in found
                if concern.kind not in records[name].announced or name == outcomes[-1].name
            ]
            for name, found in concerns.items()
        }
        shown = [
            outcome
            for outcome in outcomes
            if news[outcome.name] or (outcome.name in present and (is_watched or as_json))
        ]
        if as_json:
            days = [_as_json(folder, records[outcome.name], outcome) for outcome in shown]
            print(json.dumps(days, indent=2), flush=True)
        with stdout_to_stderr() if as_json else nullcontext():
            _print_lines([outcome for outcome in shown if news[outcome.name] or not as_json], concerns)
        if any(news.values()):
            for name, found in news.items():
                records[name].announced = sorted(
                    {*records[name].announced, *(concern.kind for concern in found)}
                )
            write_history(history_file, history)
        if report is not None and outcomes:
            try:
                save_history_report(
                    report, with_pictures(outcomes, folder, settings["bit_depth"]), errors, typed_command()
                )
                _log.info(f"Saved {report}.")
            except (InputError, OSError) as error:
                errors.append(f"The report was not saved: {error}")
    is_alert = any(concern.is_alert for found in news.values() for concern in found)
    if errors and not is_alert:
        raise InputError("\n".join(errors))
    if errors:
        print("Error:", "\n".join(errors), file=sys.stderr)
    if any(news.values()):
        raise typer.Exit(TOO_LOW if is_alert else 1)


def _as_json(folder: Files, day: Day, outcome: Outcome) -> dict[str, Any]:
    def verdict(own: Outcome, is_alert: bool) -> dict[str, Any]:
        truth = own.truth and {key: value for key, value in own.truth._asdict().items() if key != "figures"}
        return {"alert": is_alert, "truth": truth}

    watched = {
        own.result.metric: {
            "value": own.result.value,
            "interval": own.result.interval,
            **verdict(own, own.is_alert),
        }
        for own in outcome.watched
    }
    return {
        "target": str(as_path(folder) / outcome.name),
        **day.estimate,
        **verdict(outcome, outcome.has_any_alert),
        **({"watched": watched} if watched else {}),
    }


def _print_lines(outcomes: Sequence[Outcome], concerns: dict[str, list[Concern]]) -> None:
    for outcome in outcomes:
        metric = outcome.result._metric
        line = f"{outcome.name}: estimated {metric.title} {summary(outcome.result)}"
        line += f"; with labels {metric.shown(outcome.truth.value)}" if outcome.truth else ""
        for own in outcome.watched:
            line += f"; {own.result._metric.title} {with_interval(own.result)}"
            line += f", with labels {own.result._metric.shown(own.truth.value)}" if own.truth else ""
        texts = [line, *(concern.text for concern in concerns[outcome.name]), worst_slice(outcome.result)]
        print(". ".join(filter(None, texts)), flush=True)
