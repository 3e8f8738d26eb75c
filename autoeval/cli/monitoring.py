"""Runs the command `monitor`."""

import json
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import typer

from autoeval.cli.estimating import TOO_LOW, require_paths
from autoeval.cli.running import check_output, stdout_to_stderr, typed_command
from autoeval.core.errors import InputError
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.outcome import Outcome
from autoeval.evaluator.result import summary
from autoeval.io.selection import Files
from autoeval.monitoring.concerns import concerns_of
from autoeval.monitoring.history import Day, locked, write_history
from autoeval.monitoring.updating import update_history
from autoeval.report.writing import check_report, save_history_report

_log = logging.getLogger("autoeval")


def run_monitor(
    evaluator: Path,
    folder: Files,
    history_file: Path,
    open_evaluator: Callable[[], Evaluator],
    settings: dict[str, Any],
    report: Path | None,
    fail_under: float | None,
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
            history, present, errors = update_history(
                history_file, folder, evaluator, open_evaluator, settings, report
            )
        outcomes, records = history.outcomes(fail_under), history.records()
        concerns = {each.name: concerns_of(each) for each in outcomes}
        # A concern is raised only once, and the newest day's for as long as it is the newest.
        news = {
            name: [
                each
                for each in found
                if each.kind not in records[name].announced or name == outcomes[-1].name
            ]
            for name, found in concerns.items()
        }
        shown = [
            each for each in outcomes if news[each.name] or (each.name in present and (is_watched or as_json))
        ]
        if as_json:
            days = [_as_json(folder, records[each.name], each) for each in shown]
            print(json.dumps(days, indent=2), flush=True)
        with stdout_to_stderr() if as_json else nullcontext():
            _print_lines([each for each in shown if news[each.name] or not as_json])
        if any(news.values()):
            for name, found in news.items():
                records[name].announced = sorted({*records[name].announced, *(each.kind for each in found)})
            write_history(history_file, history)
        if report is not None and outcomes:
            try:
                save_history_report(report, outcomes, errors, typed_command())
                _log.info(f"Saved {report}.")
            except (InputError, OSError) as error:
                errors.append(f"The report was not saved: {error}")
    is_alert = any(each.is_alert for found in news.values() for each in found)
    if errors and not is_alert:
        raise InputError("\n".join(errors))
    if errors:
        print("Error:", "\n".join(errors), file=sys.stderr)
    if any(news.values()):
        raise typer.Exit(TOO_LOW if is_alert else 1)


def _as_json(folder: Files, day: Day, outcome: Outcome) -> dict[str, Any]:
    return {
        "target": str(Path(folder, outcome.name)),
        **day.estimate,
        "alert": outcome.is_alert,
        "truth": day.truth,
    }


def _print_lines(outcomes: Sequence[Outcome]) -> None:
    for each in outcomes:
        metric = each.result._metric
        line = f"{each.name}: estimated {metric.title} {summary(each.result)}"
        line += f"; with labels {metric.shown(each.truth.value)}" if each.truth else ""
        print(". ".join([line, *(concern.text for concern in concerns_of(each))]), flush=True)
