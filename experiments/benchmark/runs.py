"""The benchmark's runs: one classifier each, with its estimates on every domain."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from autoeval.io.readers import ImageSet
from autoeval.tasks.classification import DEFAULT_METHODS
from autoeval.tasks.task import Methods
from experiments.benchmark.convnet import ConvNet, train_convnet
from experiments.benchmark.costs import command_seconds, method_seconds
from experiments.benchmark.designs import DESIGNS, WITHOUT_COMPANION
from experiments.benchmark.domains import Domain, split_svhn
from experiments.benchmark.scoring import score_defaults, score_methods
from experiments.benchmark.summary import CONVNET, LENET, SVHN, Run
from experiments.common import PAPER_RECIPE
from experiments.digit_data import INPUT, DigitSource
from experiments.request import PAPER_METHODS, PAPER_TASK, Request, fit_on
from experiments.workspace import Workspace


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


@dataclass(frozen=True)
class Benchmark:
    data: Path
    source: DigitSource
    domains: dict[str, Domain]
    sizes: Sizes
    workspace: Workspace

    @property
    def mnist(self) -> dict[str, Domain]:
        return {"mnist": Domain(self.source.seed.images, np.asarray(self.source.seed.labels), "MNIST")}

    def runs(self) -> list[Run]:
        seeds = self.sizes.seeds
        planned = [(LENET, seed, self._lenet_run) for seed in seeds]
        if self.sizes.convnet_epochs:
            planned.append((CONVNET, seeds[0], self._convnet_run))
        if self.sizes.svhn_epochs and "svhn_test" in self.domains:
            planned += [(SVHN, seed, self._svhn_run) for seed in seeds]
        runs = []
        for setting, seed, work in planned:
            print(f"{setting}, seed {seed}.", flush=True)
            if scored := self.workspace.record(f"{setting} {seed}", partial(work, seed)):
                runs.append({"setting": setting, "seed": seed, **scored})
        return runs

    def _lenet_run(self, seed: int) -> Run:
        """Runs one LeNet-5. The first seed's run also measures the costs and the paper's recipe."""
        first, record = seed == self.sizes.seeds[0], self.workspace.record
        request = self._request(self._lenet(seed), self.source.seed, seed)
        run = record(f"defaults {seed}", partial(self._defaults, request, first))
        if self.sizes.optional_sets:
            optional = record(f"optional {seed}", partial(self._optional_scores, request, first))
            run["methods"] |= optional["methods"]
            if first:
                run["costs"]["methods"] |= optional["costs"]
        if first:
            methods = Methods(DEFAULT_METHODS.representations, (*PAPER_METHODS.estimators, WITHOUT_COMPANION))
            paper = replace(
                request,
                recipe=PAPER_RECIPE,
                backgrounds=self.source.backgrounds,
                task=replace(PAPER_TASK, methods=methods),
            )
            generated = self.workspace.generate("paper", paper)
            run["paper_recipe"] = score_methods(generated, self.domains, intervals=False)
        return run

    def _defaults(self, request: Request, timed: bool) -> Run:
        start = time.perf_counter()
        generated = self.workspace.generate(f"lenet {request.seed}", self.workspace.with_parts(request))
        evaluator = fit_on(generated)
        run: dict[str, Any] = {}
        if timed:
            seconds, images = time.perf_counter() - start, request.images
            run["costs"] = {
                "images": len(images),
                "fit": None if generated.resumed else seconds,
                "command": command_seconds(evaluator, images),
                "methods": method_seconds(generated, images),
            }
        return run | score_defaults(generated, evaluator, self.domains, DESIGNS)

    def _optional_scores(self, request: Request, timed: bool) -> dict[str, Any]:
        seeds = self.sizes.seeds
        next_seed = seeds[(seeds.index(request.seed) + 1) % len(seeds)] if len(seeds) > 1 else seeds[0] + 1
        optional = replace(
            request,
            sets=self.sizes.optional_sets,
            companion=False,
            second_model=self._lenet(next_seed),
            extra_scores=["invariance", "semi_structured", "atc_dist"],
            task=replace(PAPER_TASK, methods=Methods()),
        )
        generated = self.workspace.generate(f"optional {request.seed}", optional)
        return {
            "methods": score_methods(generated, self.domains, intervals=True),
            "costs": method_seconds(generated, request.images) if timed else {},
        }

    def _convnet_run(self, seed: int) -> Run:
        model = self.workspace.network(
            lambda: ConvNet(nnx.Rngs(0)), train_convnet, self.source.train, self.sizes.convnet_epochs, seed
        )
        request = self.workspace.with_parts(self._request(model, self.source.seed, seed))
        generated = self.workspace.generate("convnet", request)
        return score_defaults(generated, fit_on(generated), self.domains, ())

    def _svhn_run(self, seed: int) -> Run:
        if (parts := split_svhn(self.data, self.domains["svhn_test"], seed)) is None:
            return {}
        targets = self.mnist | {name: each for name, each in self.domains.items() if name != "svhn_test"}
        model = self.workspace.lenet(parts[0], self.sizes.svhn_epochs, seed)
        request = self.workspace.with_parts(self._request(model, parts[1], seed))
        generated = self.workspace.generate(f"svhn {seed}", request)
        return score_defaults(generated, fit_on(generated), targets, ())

    def _lenet(self, seed: int) -> Any:
        return self.workspace.lenet(self.source.train, self.sizes.epochs, seed)

    def _request(self, model: Any, labelled: ImageSet, seed: int) -> Request:
        """Builds a fit from only the model and the seed set: no training set, masks or backgrounds."""
        images = INPUT(labelled.images)
        return Request(model, images, labelled.labels, self.sizes.sets, self.sizes.set_size, seed=seed)
