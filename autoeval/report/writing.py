"""`write_report`: checks its arguments, and writes a report on some estimates."""

from collections.abc import Mapping
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_writable
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.result import Estimate

_MOST_TARGETS = 200


def write_report(path: PathLike, evaluator: Evaluator, estimates: Mapping[str, Estimate]) -> None:
    """Writes a self-contained report on one or more estimates.

    Args:
        path: The .html or .pdf file to write.
        evaluator: The evaluator that made the estimates.
        estimates: A dict from target names to results of `evaluator.estimate`, with 1 to 200 entries.
    """
    save_report(path, evaluator, estimates, None)


def check_report(path: PathLike, targets: int) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm", ".pdf"):
        raise InputError(f"A report's file name must end in .html or .pdf; got {path}.")
    if not 1 <= targets <= _MOST_TARGETS:
        raise InputError(f"A report shows from 1 to {_MOST_TARGETS} targets; got {targets:,}.")
    check_writable(path)


def save_report(
    path: PathLike, evaluator: Evaluator, estimates: Mapping[str, Estimate], command: str | None
) -> None:
    if not isinstance(estimates, Mapping) or not all(isinstance(e, Estimate) for e in estimates.values()):
        raise InputError("The estimates must be a dict from the targets' names to results of `estimate`.")
    check_report(path, len(estimates))
    for name, result in estimates.items():
        if result._details is None or result._details.evaluator != evaluator._state.identity:
            raise InputError(f"The estimate for {name} was not made by this evaluator.")
    from autoeval.report.content import report_blocks  # these are slow to import
    from autoeval.report.documents import write_document

    write_document(
        path, list(report_blocks(evaluator._state, {str(k): v for k, v in estimates.items()}, command))
    )
