"""Runs the commands `score`, `split` and `check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

import autoeval
from autoeval.analysis.score import Score, summary_lines
from autoeval.analysis.split import destinations, open_parts, split_parts
from autoeval.cli.models import named_model
from autoeval.cli.running import stdout_to_stderr
from autoeval.core.defaults import ROLES
from autoeval.core.errors import logged
from autoeval.core.tables import Rows, points, print_table

# The most classes that fit in a terminal as a confusion matrix, and as a list.
_MOST_IN_A_MATRIX, _MOST_IN_A_LIST = 12, 30


def run_score(data: Path, labels: Path | None, model: str, settings: dict[str, Any], as_json: bool) -> None:
    """Scores and prints. `settings` are further arguments of `score`."""
    with stdout_to_stderr():
        result = autoeval.score(data, labels, model=named_model(model) if model else None, **settings)
    if as_json:
        logged(*result.warnings)
        print(json.dumps({"target": str(data), **asdict(result)}, indent=2))
        return
    print(f"{data}: accuracy {result.accuracy:.2%} ({result.images:,} images)")
    is_small = result.confusion and len(result.classes) <= _MOST_IN_A_MATRIX
    print_table(_matrix(result) if is_small else _worst_classes(result))
    print("\n".join(summary_lines(result)), flush=True)
    logged(*result.warnings)


def _matrix(result: Score) -> Rows:
    precision, recall = (
        [points(scores[name]) for scores in result.by_class.values()] for name in ("precision", "recall")
    )
    rows = zip(result.classes, result.confusion or (), recall, strict=True)
    return [
        ["True \\ predicted", *result.classes, "Recall, %"],
        *([name, *map(str, counts), share] for name, counts, share in rows),
        *([["Precision, %", *precision, ""]] if len(precision) <= 6 else []),
    ]


def _worst_classes(result: Score) -> Rows:
    labelled = [entry for entry in result.by_class.items() if entry[1]["images"]]
    worst = sorted(labelled, key=lambda entry: entry[1]["recall"] or 0)
    return [
        ["Class, from the lowest recall", "Images", "Precision, %", "Recall, %"],
        *(
            [name, f"{c['images']:,}", points(c["precision"]), points(c["recall"])]
            for name, c in worst[:_MOST_IN_A_LIST]
        ),
    ]


# The exit status if `check` finds a move. An estimate below --fail-under gives the same.
_FLAGGED = 3


def run_split(
    data: list[Path],
    labels: Path | None,
    groups: Path | None,
    bit_depth: int | None,
    classes: str | None,
    out: Path,
    settings: dict[str, Any],
) -> None:
    """Splits, saves and prints a summary. `settings` are further arguments of `split`."""
    parts = open_parts(data, labels, groups, bit_depth, classes)
    destinations(out, parts, ROLES)  # raises now, before the slow search for duplicates
    result = split_parts(parts, **settings)
    written = result.save(out)
    print_table(result._rows)
    if settings["duplicates"]:
        print(f"Duplicates of another image, each kept with it: {result.duplicates:,}.")
    print(f"Saved {', '.join(path.name for path in written)} in {out}.")


def run_check(data: Path, labels: Path | None, model: str, settings: dict[str, Any], as_json: bool) -> None:
    """Checks a recipe and prints the moves. `settings` are further arguments of `check_recipe`."""
    with stdout_to_stderr():
        moves = autoeval.check_recipe(named_model(model), data, labels, **settings)
    if as_json:
        print(json.dumps(list(map(asdict, moves)), indent=2))
    elif not moves:
        print("No op moves confident predictions from one class to another.")
    else:
        for move in moves:
            print(f"{move}{', in a swap or cycle' * move.mutual}.")
        print("Either the op changes the label and needs a --rule, or the model fails under it.")
    if moves:
        raise typer.Exit(_FLAGGED)
