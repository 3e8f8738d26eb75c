"""Runs the commands `compare`, `benchmark` and `rank`, and prints their results."""

import json
import logging
import os
from collections import Counter
from dataclasses import asdict, dataclass, replace
from itertools import cycle, repeat
from pathlib import Path
from typing import Any

import autoeval
from autoeval.analysis.compare import Comparison
from autoeval.analysis.rank import RankedModel
from autoeval.cli.estimating import open_evaluator, require_paths
from autoeval.cli.models import model_file, named_model, open_together
from autoeval.cli.running import check_output, stdout_to_stderr
from autoeval.core.cluster import from_first
from autoeval.core.defaults import Grouping
from autoeval.core.errors import InputError, listed
from autoeval.core.storage import would_be_lost, write_text
from autoeval.core.tables import defined, is_bare_table, print_table
from autoeval.io.files import Files
from autoeval.report.charts import figure_format

_log = logging.getLogger("autoeval")

# With more nested targets than this, `benchmark` groups them.
_MOST_COLUMNS = 8


@dataclass(frozen=True)
class Presentation:
    """What --latex, --plot, --group-by and --json ask of a comparison."""

    latex: Path | None
    plot: Path | None
    group_by: Grouping | None
    as_json: bool

    def check(self, *inputs: os.PathLike[str] | None) -> None:
        """Refuses, before the long work, a file that cannot or should not be written."""
        if self.plot is not None:
            figure_format(self.plot)
            check_output("--plot", self.plot, *inputs)
        if (latex := self.latex) is not None:
            check_output("--latex", latex, *inputs)
            if latex.exists() and not is_bare_table(latex.read_text("utf-8", "replace")):
                raise would_be_lost(latex, "more than a table from `compare`")

    def present(self, comparison: Comparison) -> None:
        if self.group_by not in (None, "none"):
            comparison = comparison.grouped(self.group_by)
        if self.latex is not None:
            write_text(self.latex, comparison.to_latex())
            _log.info(f"Saved {self.latex}.")
        if self.plot is not None:
            comparison.plot(self.plot)
            _log.info(f"Saved {self.plot}.")
        show_comparison(comparison, self.as_json)


def run_compare(
    evaluators: list[Path],
    targets: list[Files],
    models: list[str],
    loading: dict[str, Any],
    settings: dict[str, Any],
    shown: Presentation,
) -> None:
    """Compares and prints. `loading` is for `open_evaluator`, and `settings` for `compare`."""
    require_paths(targets)
    if len(models) not in (0, 1, len(evaluators)):
        raise InputError(f"--model must be given once, or once for each of the {len(evaluators)} evaluators.")
    shown.check(*evaluators, *targets, loading["parts"])
    with stdout_to_stderr():
        names = zip(evaluators, cycle(models)) if models else zip(evaluators, repeat(None))
        opened = [open_evaluator(path, name, **loading) for path, name in names]
        comparison = autoeval.compare(opened, {str(target): target for target in targets}, **settings)
    shown.present(comparison)


def run_benchmark(
    model: str,
    folders: list[Path],
    labelled: Files | None,
    labels: Path | None,
    parts: Path | None,
    settings: dict[str, Any],
    shown: Presentation,
) -> None:
    """Fits, compares and prints. `settings` are further arguments of `benchmark`."""
    shown.check(model_file(model), labelled, labels, parts)
    with stdout_to_stderr():
        comparison = autoeval.benchmark(named_model(model), folders, labelled, labels, **settings)
    if shown.group_by is None and sum("/" in name for name in comparison.truth) > _MOST_COLUMNS:
        shown = replace(shown, group_by="parent")
    from_first(lambda: shown.present(comparison))


def show_comparison(comparison: Comparison, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_as_json(comparison), indent=2))
        return
    print(str(comparison))
    for target, result in comparison.estimates.items():
        for warning in result.warnings:
            print(f"Warning: {target}: {warning.message}")


def _as_json(comparison: Comparison) -> dict[str, Any]:
    cases = [
        {
            "seed": run.provenance["seed"],
            "target": target,
            "images": result.images,
            "truth": run.truth[target],
            "by_method": {name: result.by_method[name] for name in comparison.rmse},
            "interval_by_method": {name: result.interval_by_method[name] for name in comparison.rmse},
            "warnings": list(map(asdict, result.warnings)),
        }
        for run in comparison._runs
        for target, result in run.estimates.items()
    ]
    return {
        "metric": comparison._metric.name,
        "reference": comparison._reference,
        "methods": {
            method: {name: defined(value) for name, value in figures.items()}
            for method, figures in comparison._figures().items()
        },
        "targets": cases,
        "provenance": comparison.provenance,
    }


def run_rank(
    names: list[str],
    options: dict[str, Any],
    labelled: Path,
    labels: Path | None,
    target: Path,
    settings: dict[str, Any],
) -> list[RankedModel]:
    """`options` describe the models, and `settings` are further arguments of `rank`."""
    require_paths([labelled, target])
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"--model {name} is given {count} times.")
    with stdout_to_stderr():
        return autoeval.rank(open_together(names, options), labelled, labels, target, **settings)


def show_ranking(rows: list[RankedModel], as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(_ranked_as_json, rows)), indent=2))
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
    if ties := rows[0].ties:
        print(f"{rows[0].name} cannot be told from {listed(ties)}. Giving the class mix may settle it.")
    for row in rows:
        for warning in row.estimate.warnings:
            print(f"Warning: {row.name}: {warning.message}")


def _ranked_as_json(row: RankedModel) -> dict[str, Any]:
    figures = {name: getattr(row, name) for name in ("name", "value", "interval", "seed_accuracy", "ties")}
    return figures | {"warnings": list(map(asdict, row.estimate.warnings))}
