"""Intervals from 20, 50 and 200 random labels on the real digit domains, beside the binomial ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Int
from pandas import DataFrame
from scipy.stats import binomtest

from autoeval import Estimate, Evaluator, InputError
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Labelled
from experiments.render import DEFAULT, Page, Record, Results, coverage, groups, points, rmse, where, width
from experiments.tables import Table

TITLE = "A few labels"
LABELS = (20, 50, 200)

# The seeds, the epochs, the sets, their size, and the draws of labels for each domain.
SIZES = {
    Preset.QUICK: ((0,), 1, 160, 200, 30),
    Preset.CPU: ((0, 1, 2), 6, 200, 256, 200),
    Preset.PAPER: ((0, 1, 2, 3, 4), 6, 1000, 500, 2000),
}

OURS, MISLED, EXACT, WILSON = "with_labels", "with_labels, misled", "Binomial, exact", "Binomial, Wilson"


# An estimate, and its interval's low and high ends.
Guess = tuple[float, float, float]
MISLED_BY = 0.3
_MOST_JUDGED = 10_000


class Labelling:
    """Adds many draws of labels to one estimate of a target.

    If `misled`, the estimate is moved by `MISLED_BY`, and which of its predictions are right is shuffled. So
    the images' chances say nothing.
    """

    def __init__(self, result: Estimate, target: Labelled, rng: np.random.Generator, misled: bool) -> None:
        assert result.interval is not None
        # Of a large target, an estimate judges only a part one by one.
        self._images = np.sort(list(result.choose(min(result.images, _MOST_JUDGED))))
        predicted = result.to_pandas().prediction.to_numpy(str)[self._images]
        self._labels = target.labels[self._images].astype(str)
        self.correct = predicted == self._labels
        if misled:
            self.correct = rng.permutation(self.correct)
            first, second = result.classes[:2]
            self._labels = np.where(self.correct, predicted, np.where(predicted == first, second, first))
        move = misled * (-MISLED_BY if result.value > 0.5 else MISLED_BY)
        interval = result.interval[0] + move, result.interval[1] + move
        self._result, self._rng = replace(result, value=result.value + move, interval=interval), rng

    def with_random(self, samples: Iterable[Int[np.ndarray, " labels"]]) -> list[Guess]:
        return [guess for places in samples for guess in self._guess(places, None)]

    def with_chosen(self, count: int, draws: int) -> list[Guess]:
        chosen = (self._result.choose(count, seed) for seed in self._rng.integers(2**31, size=draws).tolist())
        return [
            guess
            for weights in chosen
            for guess in self._guess(np.searchsorted(self._images, list(weights)), weights)
        ]

    def _guess(self, places: Int[np.ndarray, " labels"], weights: dict[Any, int] | None) -> Iterator[Guess]:
        labels = dict(zip(self._images[places].tolist(), self._labels[places].tolist(), strict=True))
        try:
            found = self._result.with_labels(labels, weights)
        except InputError as error:  # About one fair draw in 50,000 looks too unlike the target.
            if "not a random sample" not in str(error):
                raise
            return
        assert found.interval is not None
        yield found.value, *found.interval


def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    (seeds, epochs, sets, set_size, draws), (training, seed_set) = SIZES[preset], datasets.read_mnist(data)
    domains, missing = datasets.read_digit_domains(data, kept_back=preset != Preset.QUICK)
    workspace, rows = Workspace(out, preset), []
    for seed in seeds:
        model, rng = workspace.lenet(training, epochs, seed), np.random.default_rng(seed)
        evaluator = workspace.fit(
            "lenet", model, seed_set, sets=sets, set_size=set_size, seed=seed, only=[DEFAULT]
        )
        for name, domain in domains.items():
            rows += [{"seed": seed, "target": name, **row} for row in _trials(evaluator, domain, draws, rng)]
    workspace.finish("few_labels", rows, draws=draws, missing=missing)


def _trials(evaluator: Evaluator, target: Labelled, draws: int, rng: np.random.Generator) -> Iterator[Record]:
    result = evaluator.estimate(target.images)
    sound, misled = (Labelling(result, target, rng, misled) for misled in (False, True))
    for count in (count for count in LABELS if count <= len(sound.correct)):
        samples = [rng.choice(len(sound.correct), count, replace=False) for _ in range(draws)]
        right = [int(sound.correct[places].sum()) for places in samples]
        for method, guesses in {
            OURS: sound.with_random(samples),
            EXACT: [_binomial(successes, count, "exact") for successes in right],
            WILSON: [_binomial(successes, count, "wilson") for successes in right],
            MISLED: misled.with_random(samples),
        }.items():
            yield {"labels": count, "method": method, **labels_row(guesses, sound.correct.mean())}


def labels_row(guesses: Sequence[Guess], truth: float) -> Record:
    """Summarises the estimates from many draws of labels."""
    draws = DataFrame(guesses, columns=["estimate", "low", "high"]).assign(truth=truth)
    return {
        "kind": "labels",
        "coverage": coverage(draws),
        "width": width(draws),
        "squared_error": rmse(draws) ** 2,
        "bias": draws.estimate.mean() - truth,
    }


@cache
def _binomial(right: int, count: int, method: str) -> Guess:
    low, high = binomtest(right, count).proportion_ci(0.9, method)
    return right / count, low, high


def page(results: Results) -> Page:
    rows = results.of("labels")
    yield (
        f"90% intervals for LeNet-5 from MNIST, over {results.settings['draws']:,} draws of labels for each "
        "domain and seed. Widths and errors are in points. A misled estimate is moved by "
        f"{100 * MISLED_BY:.0f} points, and its images' chances are shuffled."
    )
    cells = []
    for count, method in product(LABELS, (OURS, EXACT, WILSON, MISLED)):
        own = where(rows, labels=count, method=method)
        lowest = own.groupby("target").coverage.mean().min()
        cells.append(
            [
                count,
                method,
                *map(
                    points, (own.coverage.mean(), lowest, own.width.mean(), own.squared_error.mean() ** 0.5)
                ),
            ]
        )
    yield Table("intervals", ["Labels", "Interval", "Coverage, %", "Lowest domain", "Width", "RMSE"], cells)

    def cell(own: DataFrame) -> str:
        return f"{100 * own.coverage.mean():.1f}; {100 * own.width.mean():.1f}"

    yield "Coverage in % and width, by seed and by domain:"
    cases = list(product(LABELS, (OURS, EXACT)))
    parts = [*((f"seed {seed}", own) for seed, own in groups(rows, "seed")), *groups(rows, "target")]
    cells = [
        [name, *(cell(where(own, labels=count, method=method)) for count, method in cases)]
        for name, own in parts
    ]
    yield Table("seeds and domains", ["", *(f"{count}: {method}" for count, method in cases)], cells)


if __name__ == "__main__":
    common.run(main)
