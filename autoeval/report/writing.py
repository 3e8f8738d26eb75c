"""Checks a report's arguments, and writes it: on some estimates, or on a monitor's history."""

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_document
from autoeval.evaluator.alerts import Outcome, baseline_of
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.results import Estimate

_MOST_TARGETS = 200


def write_report(
    path: PathLike,
    evaluator: Evaluator,
    estimates: Mapping[str, Estimate],
    *,
    fail_under: float | None = None,
) -> None:
    """Writes a self-contained report on one or more estimates.

    Args:
        path: The .html or .pdf file to write.
        evaluator: The evaluator that made the estimates.
        estimates: A dict from target names to results of `evaluator.estimate`, with 1 to 200 entries.
        fail_under: The least accuracy or Dice that you require, from 0 to 1. The verdict says if it is met.
    """
    if fail_under is not None and not (isinstance(fail_under, Real) and 0 <= fail_under <= 1):
        raise InputError(f"fail_under must be a share from 0 to 1; got {fail_under!r}.")
    save_report(path, evaluator, estimates, None, fail_under)


def check_report(path: PathLike, targets: int) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm", ".pdf"):
        raise InputError(f"A report's file name must end in .html or .pdf; got {path}.")
    if not 1 <= targets <= _MOST_TARGETS:
        raise InputError(f"A report shows from 1 to {_MOST_TARGETS} targets; got {targets:,}.")
    check_document(path)


def save_report(
    path: PathLike,
    evaluator: Evaluator,
    estimates: Mapping[str, Estimate],
    command: str | None,
    fail_under: float | None,
) -> None:
    if not isinstance(estimates, Mapping) or not all(isinstance(e, Estimate) for e in estimates.values()):
        raise InputError("The estimates must be a dict from the targets' names to results of `estimate`.")
    check_report(path, len(estimates))
    baseline, outcomes = baseline_of(evaluator._state), []
    for name, result in estimates.items():
        if result._details is None or result._details.evaluator != evaluator._state.identity:
            raise InputError(f"The estimate for {name} was not made by this evaluator.")
        outcomes.append(Outcome(str(name), result, baseline, None, fail_under, result._details.unreadable))
    from autoeval.report.content import report_blocks  # these are slow to import
    from autoeval.report.documents import write_document

    write_document(path, list(report_blocks(evaluator._state, outcomes, command)))


def save_history_report(
    path: PathLike, outcomes: Sequence[Outcome], errors: Sequence[str], command: str
) -> None:
    from autoeval.report.content import history_blocks
    from autoeval.report.documents import write_document  # these are slow to import

    write_document(path, list(history_blocks(outcomes, errors, command)))
