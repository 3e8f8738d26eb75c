"""Runs the command `monitor`."""

import json
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import typer

from autoeval.cli.estimating import TOO_LOW, require_paths
from autoeval.cli.running import check_output, stdout_to_stderr, typed_command
from autoeval.core.errors import InputError
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.outcome import Outcome
from autoeval.evaluator.result import summary
from autoeval.monitoring.history import History, locked, write_history
from autoeval.monitoring.updating import update_history
from autoeval.report.blocks import encodable
from autoeval.report.writing import check_report, save_history_report

_log = logging.getLogger("autoeval")


def run_monitor(
    evaluator: Path,
    folder: Path,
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
    # cron mails whatever is printed, so without a terminal only alerts, collapsed classes and errors are.
    if not (is_watched := sys.stdout.isatty() or sys.stderr.isatty()):
        _log.setLevel(logging.ERROR)
    with locked(history_file):
        with stdout_to_stderr():
            history, present, errors = update_history(
                history_file, folder, evaluator, open_evaluator, settings, report
            )
        outcomes = history.outcomes(fail_under)
        if report is not None and outcomes:
            save_history_report(report, outcomes, errors, typed_command())
            _log.info(f"Saved {report}.")
        current = [each for each in outcomes if each.name in present]
        new = {name for name in present if not history.days[name].is_announced}
        # An old alert is raised only once, and the latest day's for as long as it is the latest.
        alerts = {each.name for each in current if each.is_alert} & {*new, *present[-1:]}
        if as_json:
            print(json.dumps([_as_json(folder, history, each) for each in current], indent=2), flush=True)
        else:
            news = alerts | {each.name for each in current if each.name in new and _collapse(each)}
            _print_lines([each for each in current if is_watched or each.name in news])
        if new:
            for name in new:
                history.days[name].is_announced = True
            write_history(history_file, history)
    if errors and not alerts:
        raise InputError("\n".join(errors))
    if errors:
        print("Error:", encodable("\n".join(errors)), file=sys.stderr)
    if alerts:
        raise typer.Exit(TOO_LOW)


def _collapse(outcome: Outcome) -> list[str]:
    return [each.message for each in outcome.result.warnings if each.code == "class_collapse"]


def _as_json(folder: Path, history: History, outcome: Outcome) -> dict[str, Any]:
    day = history.days[outcome.name]
    return {
        "target": str(folder / outcome.name),
        **day.estimate,
        "alert": outcome.is_alert,
        "truth": day.truth,
    }


def _print_lines(outcomes: Sequence[Outcome]) -> None:
    for each in outcomes:
        metric = each.result._metric
        line = f"{each.name}: estimated {metric.title} {summary(each.result)}"
        line += f"; with labels {metric.shown(each.truth.value)}" if each.truth else ""
        if each.has_dropped:
            line += f". ALERT: a drop from {metric.shown(each.level_before)}"
        elif each.is_too_low:
            line += f". ALERT: under the required {metric.shown(each.fail_under or 0)}"
        print(encodable(". ".join([line, *_collapse(each)])), flush=True)
