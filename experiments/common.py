"""What all experiments share: their flags, and the way in which they write results."""

import json
import platform
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from jaxtyping import Float
from typer import Option

import autoeval
from autoeval.core.cluster import wait_for_all
from autoeval.core.devices import hardware
from autoeval.core.errors import checked_seed
from autoeval.core.storage import check_writable, write_text
from experiments.pages import Page, write_page

_FORMAT_VERSION = 1

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73")

# The recorded results were made with this version, which does not round images to bytes.
PAPER_RECIPE = autoeval.Recipe.named("paper", version=1)


class Preset(StrEnum):
    QUICK = "quick"
    CPU = "cpu"
    PAPER = "paper"


DataOption = Annotated[Path, Option(help="The data folder, as `python -m data_scripts` builds it.")]
UnreadDataOption = Annotated[Path | None, Option(help="Not read: this experiment makes its own data.")]
OutOption = Annotated[Path, Option(help="The folder for the results.")]
PresetOption = Annotated[Preset, Option(help="The size of the run.")]
SeedsOption = Annotated[list[int] | None, Option(help="Run this seed, not the preset's. May be repeated.")]
PartsOption = Annotated[
    Path | None,
    Option(
        help="A Python file with your own representations and estimators, which join every table and plot."
    ),
]
WorkOption = Annotated[
    Path | None,
    Option(help="A folder for models and meta-sets, which experiments can share. By default, OUT."),
]


def chosen_seeds(given: Sequence[int] | None, usual: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(checked_seed, dict.fromkeys(given or usual)))


def check_out(out: Path) -> None:
    check_writable(out / "results.json")


def write_results(out: Path, results: dict[str, Any], parts: Page) -> None:
    """Writes results.json, with null for undefined values, results.md, and each table as CSV and LaTeX."""
    stamped = {"format_version": _FORMAT_VERSION, "machine": machine(), **results}
    defined = json.loads(json.dumps(stamped), parse_constant=lambda name: None)
    write_text(out / "results.json", json.dumps(defined, indent=1) + "\n")
    page = write_page(out, [*parts, f"Run on {machine()}."])
    print(f"\n{page}\nSaved in {out}.")
    wait_for_all()


def machine() -> str:
    return (
        f"{hardware()}, with autoeval {autoeval.__version__}, "
        f"JAX {jax.__version__} and Python {platform.python_version()}"
    )


def accuracy_spread(accuracy: Float[np.ndarray, " sets"]) -> dict[str, float]:
    names = ("min", "p05", "median", "p95", "max")
    quantiles = np.percentile(accuracy, [0, 5, 50, 95, 100]).tolist()
    return {**dict(zip(names, quantiles, strict=True)), "std": float(accuracy.std())}
