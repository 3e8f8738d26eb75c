"""Runs the commands `split` and `check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

import autoeval
from autoeval.audit.split import read_parts, split_parts
from autoeval.cli.models import ModelChoice
from autoeval.cli.running import stdout_to_stderr
from autoeval.core.defaults import ROLES
from autoeval.core.text_tables import print_table
from autoeval.io.split_files import destinations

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
    parts = read_parts(data, labels, groups, bit_depth, classes)
    destinations(out, parts, ROLES)  # raises now, before the slow search for duplicates
    result = split_parts(parts, **settings)
    written = result.save(out)
    print_table(result._rows)
    if settings["duplicates"]:
        print(f"Duplicates of another image, each kept with it: {result.duplicates:,}.")
    print(f"Saved {', '.join(path.name for path in written)} in {out}.")


def run_check(
    data: Path, labels: Path | None, choice: ModelChoice, settings: dict[str, Any], as_json: bool
) -> None:
    """Checks a recipe and prints the moves. `settings` are further arguments of `check_recipe`."""
    with stdout_to_stderr():
        moves = autoeval.check_recipe(choice.open(), data, labels, **settings)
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
