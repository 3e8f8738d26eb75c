"""What all studies share: their options, their stored work, and the rows that describe a fit."""

import hashlib
import json
import logging
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import platformdirs
import typer
from flax import nnx
from pandas import DataFrame
from typer import Option

import autoeval
from autoeval import Comparison, Estimator, Evaluator, InputError, MetaSet, Recipe, Representation
from experiments.datasets import Labelled
from experiments.render import DATA, Record, Results, render, spearman, write_text

# The recipe of the paper's text. The recorded results have this version, which does not round to bytes.
PAPER_RECIPE = Recipe.named("paper", version=1)
PAPER_METHODS = ["threshold_0.7", "threshold_0.8", "threshold_0.9", "linear", "mlp"]
# The keywords of `fit` for the paper's methods alone. Its network is trained in full, even on few sets.
AS_IN_THE_PAPER: dict[str, Any] = {
    "only": PAPER_METHODS,
    "encoder": None,
    "intervals": False,
    "tuning": {"mlp_most_epochs": 10**6},
}
# The constants of the network in the paper's tables. `digit_choices` compares them with others.
AVERAGED_NETWORKS = {"mlp_networks": 8, "mlp_weight_decays": [3.0]}


class Preset(StrEnum):
    QUICK = "quick"
    CPU = "cpu"
    PAPER = "paper"


DataOption = Annotated[Path, Option(help="The data folder, as `python -m data_scripts` builds it.")]
UnreadDataOption = Annotated[Path | None, Option(help="Not read: this experiment makes its own data.")]
OutOption = Annotated[Path, Option(help="The folder for the results.")]
PresetOption = Annotated[Preset, Option(help="The size of the run.")]
SeedsOption = Annotated[
    list[int] | None, Option(min=0, max=2**31 - 1, help="Run this seed, not the preset's. May be repeated.")
]
CollectionsOption = Annotated[
    list[Path] | None,
    Option(help="A folder of DOMAIN/CLASS/IMAGE. May be repeated. By default, the study's own from DATA."),
]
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


def run(main: Callable[..., None], *, cache: bool = True) -> None:
    """Runs a study as a command. `cache` keeps compiled programs, so it is off where compilation is timed."""
    if cache and jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("autoeval") / "compiled")
        )
        jax.config.update("jax_compilation_cache_max_size", 2**30)
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")  # Fatal on a GPU, if unwritable.
    logging.basicConfig(format="%(message)s")
    logging.getLogger("autoeval").setLevel(logging.INFO)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(help=sys.modules[main.__module__].__doc__)(main)
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


def chosen_seeds(given: Sequence[int] | None, usual: Sequence[int]) -> list[int]:
    return list(dict.fromkeys(given or usual))


class Workspace:
    """A run's folder. Its work/ keeps models, meta-sets and finished parts, so that a stopped run resumes.

    Attributes:
        parts: The user's `representations` and `estimators`, as keywords of `fit`.
        resumed: Whether any meta-set was found stored, in which case the run's time says nothing.
    """

    def __init__(
        self, out: Path, preset: Preset, parts: Path | None = None, work: Path | None = None
    ) -> None:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()  # A folder that cannot be written fails before the work.
        self.out, self.preset, self.resumed = out, preset, False
        self.parts = _read_parts(parts)
        self._work, self._commit = (work or out) / "work", _commit()
        self._parts_source = parts.read_bytes() if parts else b""
        self._inputs = ""

    @property
    def own_methods(self) -> list[str]:
        """The names of the estimators that the user's parts add."""
        representations = self.parts["representations"]
        return [
            *(f"linear_{part.name}" for part in representations),
            *(part.name for part in self.parts["estimators"]),
            *(f"ensemble+{part.name}" for part in representations if part.joins_default),
        ]

    @property
    def parts_without_default(self) -> dict[str, Any]:
        """The user's parts for a fit of the paper's methods, which has no default to join."""
        alone = [replace(part, joins_default=False) for part in self.parts["representations"]]
        return self.parts | {"representations": alone}

    def depend_on(self, settings: object, *folders: Path) -> None:
        """Ties finished parts to these settings, to the files in these folders and to the current code."""
        code = [*Path(autoeval.__file__).parent.rglob("*.py"), *Path(__file__).parent.rglob("*.py")]
        files = sorted(
            filter(Path.is_file, [*code, *(path for folder in folders for path in folder.rglob("*"))])
        )
        self._inputs = _digest(
            settings, self._parts_source, *(_digest(path.name, path.read_bytes()) for path in files)
        )

    def rows(self, work: Callable[[], Iterable[Record]], **keys: Any) -> list[Record]:
        """Returns the rows that `work` gives, or gave before the run was stopped, with `keys` as columns."""
        print(", ".join(f"{key} {value}" for key, value in keys.items()), flush=True)
        path = self.out / "work" / "rows" / f"{_digest(keys, self._inputs)}.json"
        if not path.exists():
            write_text(path, json.dumps(list(work()), default=np.generic.item))
        return [keys | row for row in json.loads(path.read_text("utf-8"))]

    def metaset(self, name: str, model: Any, seed_set: Labelled, **options: Any) -> MetaSet:
        """Calls `make_metaset` with a folder. Calls that differ only in the number of sets share one."""
        weights = jax.tree.leaves(nnx.state(model)) if isinstance(model, nnx.Module) else []
        own = self._parts_source if options.get("representations") or options.get("estimators") else b""
        recipe = options.get("recipe") and options["recipe"].to_dict()
        inputs = (
            autoeval.__version__,
            self.preset,
            own,
            recipe,
            *map(options.get, ("seed", "set_size", "only")),
        )
        folder = self._path(f"{name} {_digest(name, *inputs, *seed_set[:2], *weights)}.metaset")
        self.resumed |= folder.exists()
        return autoeval.make_metaset(model, seed_set.images, seed_set.labels, metaset=folder, **options)

    def fit(self, name: str, model: Any, seed_set: Labelled, **options: Any) -> Evaluator:
        return autoeval.fit_estimators(self.metaset(name, model, seed_set, **{"intervals": True} | options))

    def train(self, training: Labelled, **options: Any) -> Any:
        """Calls `autoeval.train` once for all restarts, since training on a GPU does not repeat exactly."""
        path = self._path(f"{_digest(options, *training[:2])}.model")
        if not path.exists():
            autoeval.save_model(autoeval.train(training.images, training.labels, **options), path)
        return autoeval.load_model(path)

    def lenet(self, training: Labelled, epochs: int, seed: int) -> Any:
        return self.train(training, epochs=epochs, seed=seed, channels=3)

    def network(self, kind: Any, training: Labelled, length: int, seed: int) -> Any:
        """Likewise, trains one of the networks in `experiments.networks`."""
        path = self._path(f"{kind.__name__} {_digest(length, seed, *training[:2])}.npz")
        if not path.exists():
            unfinished = path.with_suffix(".unfinished.npz")
            np.savez(unfinished, *jax.tree.leaves(nnx.state(kind.trained(training, length, seed))))
            unfinished.replace(path)
        structure, state = nnx.split(nnx.eval_shape(lambda: kind(nnx.Rngs(0))))
        with np.load(path) as stored:
            weights = jax.device_put(list(stored.values()))
        return nnx.merge(structure, jax.tree.unflatten(jax.tree.structure(state), weights))

    def stored(self, name: str, make: Callable[[], np.ndarray], *inputs: Any) -> np.ndarray:
        """Returns the array that `make` gives for these inputs. It is made once for all runs."""
        path = self._path(f"{name} {_digest(name, *inputs)}.npy")
        if not path.exists():
            np.save(unfinished := path.with_suffix(".unfinished.npy"), make())
            unfinished.replace(path)
        return np.load(path)

    def finish(self, study: str, rows: Iterable[Record], **settings: Any) -> None:
        """Writes the long table and all that is rendered from it. The next run then measures again."""
        stamp = {"study": study, "preset": self.preset, "commit": self._commit, "machine": _machine()}
        table = DataFrame([{"kind": row["kind"]} | row for row in rows])
        Results(stamp | settings, table).write(self.out / DATA)
        render([self.out])
        shutil.rmtree(self.out / "work" / "rows", ignore_errors=True)
        print(f"\n{(self.out / 'results.md').read_text('utf-8')}\nSaved in {self.out}.")

    def _path(self, name: str) -> Path:
        self._work.mkdir(parents=True, exist_ok=True)
        return self._work / re.sub(r"[^\w.]+", "_", name)


def _read_parts(file: Path | None) -> dict[str, Any]:
    if file and not (file.is_file() and file.suffix == ".py"):
        raise InputError(f"--parts must name a Python file; got {file}.")
    try:
        named = runpy.run_path(str(file)) if file else {}
    except Exception as error:  # It is the user's code.
        raise InputError(f"{file} cannot be loaded: {error!r}") from error
    values = {id(value): value for name, value in named.items() if not name.startswith("_")}.values()
    kinds = {"representations": Representation, "estimators": Estimator}
    parts = {key: [value for value in values if isinstance(value, kind)] for key, kind in kinds.items()}
    if file and not any(parts.values()):
        raise InputError(f"{file} has no Representation or Estimator. Name each at the top level.")
    return parts


def _digest(*values: Any) -> str:
    checksum = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray | jax.Array):
            value = np.asarray(value).tobytes()
        checksum.update(value if isinstance(value, bytes) else repr(value).encode())
    return checksum.hexdigest()[:16]


def _commit() -> str:
    """The commit of this code. It ends in -dirty if tracked files have changed since."""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.check_output(
            command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _machine() -> str:
    devices = jax.local_devices()
    accelerators = "" if devices[0].platform == "cpu" else f" and {len(devices)} x {devices[0].device_kind}"
    return (
        f"{os.cpu_count()} {platform.machine()} cores{accelerators}, with autoeval {autoeval.__version__}, "
        f"JAX {jax.__version__} and Python {platform.python_version()}"
    )


def compare(
    evaluator: Evaluator,
    targets: Mapping[str, Labelled],
    methods: Iterable[str] | None = None,
    **options: Any,
) -> Comparison:
    """Calls `autoeval.compare` for those of `methods` that the evaluator has, or else for all."""
    known = methods and [name for name in methods if name in evaluator.validation_rmse]
    pairs = {name: (target.images, target.labels) for name, target in targets.items()}
    return autoeval.compare(evaluator, pairs, methods=known, **options)  # type: ignore[arg-type]


def estimate_rows(comparison: Comparison, **columns: Any) -> list[Record]:
    """Makes a row for each target and method. The default's has the target's warnings."""
    rows = []
    for row in comparison.to_pandas(long=True).to_dict("records"):
        result = comparison.estimates[row["target"]]
        warnings = codes(result.warnings) if row["method"] == result.method else ""
        rows.append({"kind": "estimate", **row, "images": result.images, "warnings": warnings, **columns})
    return rows


def fit_row(evaluator: Evaluator, **columns: Any) -> Record:
    """Describes how a meta-set's accuracies spread, and how the Fréchet distance follows them."""
    accuracy, settings = evaluator.metaset.accuracy, evaluator.settings
    quantiles = np.percentile(accuracy, [0, 5, 50, 95, 100]).tolist()
    return {
        "kind": "fit",
        "seed": settings["seed"],
        "recipe": settings["recipe"]["name"],
        "seed_accuracy": evaluator.seed_accuracy,
        "rho": spearman(evaluator.metaset.columns["fd"][:, 0], accuracy),
        **dict(zip(("lowest", "p05", "p50", "p95", "highest"), quantiles, strict=True)),
        "deviation": float(accuracy.std()),
        "warnings": codes(evaluator.warnings),
        **columns,
    }


def codes(warnings: Iterable[Any]) -> str:
    return " ".join(warning.code for warning in warnings)


def open_nannyml() -> Any:
    # NannyML reports its use to its makers unless these are set.
    os.environ.update(NML_DISABLE_USAGE_LOGGING="1", NML_DISABLE_USER_ANALYTICS="1")
    import nannyml

    return nannyml
