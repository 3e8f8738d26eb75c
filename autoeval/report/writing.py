"""Checks a report's arguments, and writes it: on some estimates, or on a monitor's history."""

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_document
from autoeval.evaluator.alerts import Outcome, baseline_of, checked_for, watching
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.results import Estimate
from autoeval.metrics.figures import Watched

_MOST_TARGETS = 200


def write_report(
    path: PathLike,
    evaluator: Evaluator,
    estimates: Mapping[str, Estimate],
    *,
    fail_under: float | Mapping[str, float] | None = None,
) -> None:
    """Writes a self-contained report on one or more estimates.

    Args:
        path: The .html or .pdf file to write.
        evaluator: The evaluator that made the estimates.
        estimates: A dict from target names to results of `evaluator.estimate`, with 1 to 200 entries.
        fail_under: The least accuracy or Dice that you require, from 0 to 1. Or a dict of such values by
            figure, as in `{"recall:defect": 0.8}`. The verdict says if they are met.
    """
    floors = fail_under if isinstance(fail_under, Mapping) else {} if fail_under is None else {"": fail_under}
    for floor in floors.values():
        if not (isinstance(floor, Real) and 0 <= floor <= 1):
            raise InputError(f"fail_under must be a share from 0 to 1; got {floor!r}.")
    save_report(path, evaluator, estimates, None, checked_for(evaluator._state, floors))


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
    floors: Watched,
) -> None:
    if not isinstance(estimates, Mapping) or not all(isinstance(e, Estimate) for e in estimates.values()):
        raise InputError("The estimates must be a dict from the targets' names to results of `estimate`.")
    check_report(path, len(estimates))
    baseline, outcomes = baseline_of(evaluator._state), []
    for name, result in estimates.items():
        if result._details is None or result._details.evaluator != evaluator._state.identity:
            raise InputError(f"The estimate for {name} was not made by this evaluator.")
        outcomes += watching(
            [Outcome(str(name), result, baseline, unreadable=result._details.unreadable)], floors
        )
    from autoeval.report.content import report_blocks  # these are slow to import
    from autoeval.report.documents import write_document

    write_document(path, list(report_blocks(evaluator._state, outcomes, command)))


def save_history_report(
    path: PathLike, outcomes: Sequence[Outcome], errors: Sequence[str], command: str
) -> None:
    from autoeval.report.content import history_blocks
    from autoeval.report.documents import write_document  # these are slow to import

    write_document(path, list(history_blocks(outcomes, errors, command)))
