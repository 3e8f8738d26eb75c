"""Every method, with the defaults of `fit`: on 16 real digit domains, or on collections of photographs."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pandas import DataFrame
from typer import Option

import autoeval
from autoeval import Evaluator, InputError, MetaSet
from experiments import common, datasets, photographs
from experiments.common import PAPER_RECIPE, Preset, Workspace, compare, estimate_rows, fit_row
from experiments.datasets import Images, Labelled
from experiments.networks import ConvNet
from experiments.photographs import Classifier
from experiments.render import (
    DEFAULT,
    PAIRED,
    Page,
    Record,
    Results,
    beside_truth,
    best_first,
    by_seed,
    coverage,
    errors,
    estimated_against_true,
    groups,
    number,
    paired_table,
    points,
    rmse,
    seed_titles,
    warning_codes,
    where,
    width,
)
from experiments.tables import Table

TITLE = "Benchmark"
LENET, CONVNET, SVHN = "LeNet-5 from MNIST", "32-64-128 network from MNIST", "LeNet-5 from SVHN"
WITHOUT_COMPANION = "ensemble without companion"
_SVHN_TRAINING_SHARE = 0.6


@dataclass(frozen=True)
class Sizes:
    """`optional_sets` is for the scores that need further passes. A part with no epochs is left out."""

    seeds: tuple[int, ...]
    epochs: int
    convnet_epochs: int
    svhn_epochs: int
    sets: int
    set_size: int
    optional_sets: int


SIZES = {
    Preset.QUICK: Sizes((0,), 1, 0, 0, 160, 200, 0),
    Preset.CPU: Sizes((0, 1, 2), 6, 1, 15, 200, 256, 160),
    Preset.PAPER: Sizes((0, 1, 2, 3, 4), 6, 6, 30, 1000, 500, 1000),
}


def main(
    data: Annotated[Path | None, Option(help="The data folder, for the benchmark on digits.")] = None,
    out: common.OutOption = Path("out/benchmark"),
    preset: common.PresetOption = Preset.QUICK,
    collection: Annotated[
        list[Path] | None,
        Option(help="A folder of DOMAIN/CLASS/IMAGE, to run in the place of the digits. May be repeated."),
    ] = None,
    source: Annotated[
        list[str] | None, Option(help="Train on this domain of a collection alone. May be repeated.")
    ] = None,
    classifier: Annotated[
        list[Classifier] | None,
        Option(help="A collection's classifier. May be repeated. By default all, and head for quick."),
    ] = None,
    parts: common.PartsOption = None,
) -> None:
    workspace = Workspace(out, preset, parts)
    if collection:
        usual = [Classifier.HEAD] if preset == Preset.QUICK else list(Classifier)
        return photographs.run(workspace, collection, source or [], classifier or usual)
    if data is None or source or classifier:
        raise InputError("Give --data for the digits, or --collection, which --source and --classifier need.")
    # The quick preset is for trying designs, so it leaves out the held-out domains.
    domains, missing = datasets.read_digit_domains(data, kept_back=preset != Preset.QUICK)
    sizes = SIZES[preset]
    workspace.depend_on(sizes, data / "digits", data / "backgrounds")
    rows = Benchmark(
        workspace, sizes, *datasets.read_mnist(data), domains, datasets.backgrounds_in(data)
    ).rows()
    workspace.finish("benchmark", rows, **asdict(sizes), own_methods=workspace.own_methods, missing=missing)


@dataclass(frozen=True)
class Benchmark:
    """Each of its fits gets only a model and a seed set. The domains' labels only score."""

    workspace: Workspace
    sizes: Sizes
    training: Labelled
    seed_set: Labelled
    domains: dict[str, Labelled]
    backgrounds: Path | None

    def rows(self) -> Iterator[Record]:
        sizes, first = self.sizes, self.sizes.seeds[:1]
        can_split_svhn = "svhn_test" in self.domains and self.domains["svhn_test"].groups is not None
        for setting, part, work, seeds in (
            (LENET, "default", self._lenet, sizes.seeds),
            (LENET, "optional scores", self._optional_scores, sizes.seeds if sizes.optional_sets else ()),
            (LENET, "paper recipe", self._paper_recipe, first),
            (CONVNET, "default", self._convnet, first if sizes.convnet_epochs else ()),
            (SVHN, "default", self._from_svhn, sizes.seeds if sizes.svhn_epochs and can_split_svhn else ()),
        ):
            for seed in seeds:
                yield from self.workspace.rows(partial(work, seed), setting=setting, part=part, seed=seed)

    def _metaset(
        self, name: str, seed: int, model: Any = None, seed_set: Labelled | None = None, **changes: Any
    ) -> MetaSet:
        options = {"sets": self.sizes.sets, "set_size": self.sizes.set_size, "seed": seed} | changes
        model = self.workspace.lenet(self.training, self.sizes.epochs, seed) if model is None else model
        return self.workspace.metaset(name, model, seed_set or self.seed_set, **options)

    def _lenet(self, seed: int) -> Iterator[Record]:
        """Scores the default, also without its companion. The first seed also measures the costs."""
        start = time.perf_counter()
        metaset = self._metaset("lenet", seed, **self.workspace.parts)
        evaluator = autoeval.fit_estimators(metaset)
        if seed == self.sizes.seeds[0]:
            seconds = math.nan if self.workspace.resumed else time.perf_counter() - start
            yield {
                "kind": "cost",
                "images": len(self.seed_set.images),
                "fit_seconds": seconds,
                "command_seconds": _command_seconds(evaluator, self.seed_set.images),
            }
            yield from self._times(
                metaset, evaluator.validation_rmse if self.sizes.optional_sets else [DEFAULT]
            )
        yield from _default_rows(evaluator, self.domains)
        yield from self._scored(
            evaluator, {name: name for name in evaluator.validation_rmse}, estimates=False
        )
        alone = self._metaset("no companion", seed, companion=False, only=[DEFAULT])
        yield from self._scored(autoeval.fit_estimators(alone), {DEFAULT: WITHOUT_COMPANION})

    def _optional_scores(self, seed: int) -> Iterator[Record]:
        seeds, methods = (
            self.sizes.seeds,
            ["agreement", "linear_invariance", "linear_semi_structured", "atc_dist"],
        )
        next_seed = seeds[(seeds.index(seed) + 1) % len(seeds)] if len(seeds) > 1 else seed + 1
        metaset = self._metaset(
            "optional",
            seed,
            sets=self.sizes.optional_sets,
            companion=False,
            second_model=self.workspace.lenet(self.training, self.sizes.epochs, next_seed),
            extra_scores=["invariance", "semi_structured", "atc_dist"],
            only=methods,
        )
        yield from self._scored(autoeval.fit_estimators(metaset), {name: name for name in methods})
        yield from self._times(metaset, methods if seed == seeds[0] else [])

    def _paper_recipe(self, seed: int) -> Iterator[Record]:
        methods = ["linear", "mlp", DEFAULT]
        metaset = self._metaset(
            "paper", seed, recipe=PAPER_RECIPE, backgrounds=self.backgrounds, only=methods
        )
        for row in estimate_rows(
            compare(autoeval.fit_estimators(metaset, intervals=False), self.domains, methods)
        ):
            yield row | {"kind": "paper recipe", "method": row["method"].replace(DEFAULT, WITHOUT_COMPANION)}

    def _convnet(self, seed: int) -> Iterator[Record]:
        model = self.workspace.network(ConvNet, self.training, self.sizes.convnet_epochs, seed)
        metaset = self._metaset("convnet", seed, model, **self.workspace.parts)
        return _default_rows(autoeval.fit_estimators(metaset), self.domains)

    def _from_svhn(self, seed: int) -> Iterator[Record]:
        targets = {"mnist": self.seed_set} | self.domains
        training, seed_set = split_svhn(targets.pop("svhn_test"), seed)
        model = self.workspace.lenet(training, self.sizes.svhn_epochs, seed)
        metaset = self._metaset("svhn", seed, model, seed_set, **self.workspace.parts)
        return _default_rows(autoeval.fit_estimators(metaset), targets)

    def _scored(
        self, evaluator: Evaluator, names: dict[str, str], estimates: bool = True
    ) -> Iterator[Record]:
        """Scores methods on held-out shifts and on the domains. `names` gives each its name in the table."""
        for method, error in evaluator.held_out_rmse.items():
            if method in names:
                yield {"kind": "unseen families", "method": names[method], "rmse": error}
        for row in estimate_rows(compare(evaluator, self.domains, names)) if estimates else ():
            yield row | {"method": names[row["method"]]}

    def _times(self, metaset: MetaSet, methods: Iterable[str]) -> Iterator[Record]:
        """Times `estimate` with each built-in method alone, once it is compiled."""
        for method in (name for name in methods if name not in self.workspace.own_methods):
            evaluator = autoeval.fit_estimators(metaset, estimators=[], only=[method], intervals=False)
            evaluator.estimate(self.seed_set.images)
            yield {
                "kind": "time",
                "method": method,
                "seconds": _seconds(partial(evaluator.estimate, self.seed_set.images)),
            }


def split_svhn(svhn: Labelled, seed: int) -> tuple[Labelled, Labelled]:
    """Returns training and seed images. Digits of one photograph look alike, so they stay on one side."""
    photographs, photograph_of = np.unique(np.asarray(svhn.groups), return_inverse=True)
    trains = (np.random.default_rng(seed).random(len(photographs)) < _SVHN_TRAINING_SHARE)[photograph_of]
    return svhn.take(trains), svhn.take(~trains)


def _default_rows(evaluator: Evaluator, domains: dict[str, Labelled]) -> Iterator[Record]:
    yield fit_row(evaluator)
    yield from estimate_rows(compare(evaluator, domains))


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _command_seconds(evaluator: Evaluator, images: Images) -> float:
    """Times `autoeval estimate` in a new process, with nothing compiled beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        stored, target = Path(folder, "evaluator"), Path(folder, "target.npz")
        evaluator.save(stored)
        np.savez(target, images=images)
        command = [sys.executable, "-m", "autoeval", "estimate", str(stored), str(target), "--json"]
        uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        return _seconds(partial(subprocess.run, command, env=uncached, check=True, capture_output=True))


def _file_of(target: str) -> str:
    return target.removesuffix(" inverted")


def _rmse_by_collection(rows: DataFrame) -> float:
    collections = rows.target.map(lambda target: datasets.COLLECTIONS.get(_file_of(target), "MNIST"))
    return (errors(rows) ** 2).groupby(collections).mean().mean() ** 0.5


FIGURES: dict[str, Callable[[DataFrame], float]] = {
    "RMSE": rmse,
    "Mean error": lambda rows: errors(rows).mean(),
    "Worst": lambda rows: errors(rows).max(),
    "RMSE by collection": _rmse_by_collection,
    "SVHN and USPS": lambda rows: rmse(where(rows, target=["svhn_test", "usps_test"])),
    "Without MNIST-M": lambda rows: rmse(rows[rows.target != "mnist_m"]),
    "Kept back": lambda rows: rmse(rows[rows.target.map(_file_of).isin(datasets.DIGITS_KEPT_BACK)]),
    "Coverage, %": coverage,
    "Width": width,
}


def page(results: Results) -> Page:
    sizes, estimates, (cost,) = results.settings, results.of("estimate"), results.of("cost").itertuples()
    yield (
        f"`fit` gets the model and the seed set alone, and draws {sizes['sets']:,} sets of "
        f"{sizes['set_size']:,} images. Errors and widths are in points, averaged over the seeds."
    )
    yield (
        "- **RMSE by collection** gives each source collection the same weight.\n"
        "- **Without MNIST-M** leaves out the domain that is made from MNIST's test digits, the seed set.\n"
        "- **Kept back** is the RMSE on the domains marked *, which played no part in the design.\n"
        "- **Unseen families** is the RMSE on synthetic sets of shift families held out from fitting.\n"
        f"- **Seconds** are for {cost.images:,} images once compiled, forward passes included."
    )
    fit = "" if math.isnan(cost.fit_seconds) else f"`fit` took {cost.fit_seconds:.0f} s. "
    yield (
        f"{fit}`autoeval estimate` took {cost.command_seconds:.1f} s on {cost.images:,} images, start-up "
        "included."
    )
    yield estimated_against_true(estimates, "setting", sizes["own_methods"])
    for setting, rows in groups(estimates, "setting"):
        default = where(rows, method=DEFAULT)
        yield f"## {setting}"
        yield _method_table(results, setting, rows)
        yield PAIRED
        yield paired_table(f"{setting} spread", rows)
        cells = [
            [
                fit.seed,
                *map(
                    points,
                    (
                        fit.seed_accuracy,
                        fit.lowest,
                        fit.p50,
                        fit.highest,
                        rmse(run),
                        coverage(run),
                        width(run),
                    ),
                ),
            ]
            for fit, (_, run) in zip(
                results.of("fit", setting=setting).itertuples(), groups(default, "seed"), strict=True
            )
        ]
        yield Table(
            f"{setting} seeds",
            [
                "Seed",
                "Seed set, %",
                "Lowest set",
                "Median",
                "Highest",
                "Default's RMSE",
                "Coverage, %",
                "Width",
            ],
            cells,
        )
        yield "True accuracy, then the default's estimate and interval, in %:"
        cells = [
            [
                target + " *" * (_file_of(target) in datasets.DIGITS_KEPT_BACK),
                f"{own.images.max():,}",
                *map(beside_truth, own.itertuples()),
                warning_codes(own),
            ]
            for target, own in groups(default, "target")
        ]
        yield Table(f"{setting} domains", ["Domain", "Images", *seed_titles(rows), "Warnings"], cells)
    yield "## The recipe's part and the estimator's"
    yield (
        f"RMSE for {LENET}, seed {cost.seed}. The `paper` recipe gets the data folder's backgrounds, and has "
        "no companion."
    )
    recipes = results.of("paper recipe"), where(estimates, setting=LENET, seed=cost.seed)
    cells = [
        [method, *(points(rmse(where(rows, method=method))) for rows in recipes)]
        for method in ("linear", "mlp", WITHOUT_COMPANION, DEFAULT)
    ]
    yield Table("contributions", ["Estimator", "`paper` recipe", "`wide` recipe"], cells)


def _method_table(results: Results, setting: str, rows: DataFrame) -> Table:
    methods = best_first(rows)
    columns = {
        title: [points(by_seed(rows, figure, method=name).mean()) for name in methods]
        for title, figure in FIGURES.items()
    }
    unseen, times = results.of("unseen families", setting=setting), results.of("time", setting=setting)
    columns["Unseen families"] = [points(where(unseen, method=name).rmse.mean()) for name in methods]
    columns["Seconds"] = [number(where(times, method=name).seconds.mean(), ".2f") for name in methods]
    shown = {title: cells for title, cells in columns.items() if set(cells) != {"-"}}
    return Table(f"{setting} methods", ["Method", *shown], list(zip(methods, *shown.values(), strict=True)))


if __name__ == "__main__":
    common.run(main, cache=False)
