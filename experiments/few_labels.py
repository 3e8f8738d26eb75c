"""Intervals from 20, 50 and 200 random labels on the real digit domains, beside the binomial ones."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import binomtest

from autoeval.cli.running import new_app, run
from autoeval.core.defaults import DEFAULT_SET_SIZE, DEFAULT_SETS
from autoeval.core.tables import points
from autoeval.evaluator.estimating import estimate_images
from autoeval.methods.few_labels import ValueWithInterval, combine
from autoeval.methods.intervals import COVERAGE
from experiments import common
from experiments.benchmark.domains import read_domains
from experiments.common import Preset
from experiments.digit_data import INPUT, read_source
from experiments.pages import Page, Table, lacking
from experiments.request import Request, fit_on
from experiments.workspace import Workspace

LABELS = (20, 50, 200)

# The seeds, the epochs, the sets, their size, and the draws of labels for each domain.
_SIZES = {
    Preset.QUICK: ((0,), 1, 160, 200, 30),
    Preset.CPU: ((0, 1, 2), 6, DEFAULT_SETS, DEFAULT_SET_SIZE, 200),
    Preset.PAPER: ((0, 1, 2, 3, 4), 6, DEFAULT_SETS, DEFAULT_SET_SIZE, 2000),
}

OURS, MISLED, EXACT, WILSON = "with_labels", "with_labels, misled", "Binomial, exact", "Binomial, Wilson"
_MISLED_BY = 0.3

Record = dict[str, Any]

app = new_app()


@app.command(help=__doc__)
def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    seeds, epochs, sets, set_size, draws = _SIZES[preset]
    source, workspace = read_source(data), Workspace(out)
    domains, missing = read_domains(data, kept_back=preset != Preset.QUICK)
    common.check_out(out)
    records = []
    for seed in seeds:
        model = workspace.lenet(source.train, epochs, seed)
        request = Request(model, INPUT(source.seed.images), source.seed.labels, sets, set_size, seed=seed)
        generated = workspace.generate(f"lenet {seed}", request)
        evaluator, rng = fit_on(generated), np.random.default_rng(seed)
        for name, domain in domains.items():
            result, by_image = (
                evaluator.estimate(domain.images),
                estimate_images(evaluator._state, evaluator._rows(domain.images, name)),
            )
            assert by_image is not None
            indices, predicted, chances = by_image
            hits = predicted == generated.model.class_indices(domain.labels)[indices]
            label_free = ValueWithInterval(result.value, result.interval or (0, 1))
            records += [
                {"seed": seed, "domain": name, **each}
                for each in trials(label_free, hits, chances, draws, rng)
            ]
    results = {"preset": preset, "seeds": seeds, "draws": draws, "missing": missing, "records": records}
    common.write_results(out, results, page(results))


def trials(
    label_free: ValueWithInterval,
    hits: Bool[np.ndarray, " n"],
    chances: Float[np.ndarray, " n"],
    draws: int,
    rng: np.random.Generator,
) -> Iterator[Record]:
    """A record for each method and number of labels, on one target."""
    away = -_MISLED_BY if label_free.value > 0.5 else _MISLED_BY
    misled = ValueWithInterval(
        label_free.value + away, (label_free.interval[0] + away, label_free.interval[1] + away)
    )
    shuffled, truth = rng.permutation(chances), hits.mean()
    for count in (each for each in LABELS if each <= len(hits)):
        found = defaultdict(list)
        for _ in range(draws):
            chosen = rng.choice(len(hits), count, replace=False)
            found[OURS].append(combine(label_free, hits[chosen], chances[chosen], chances, len(hits)))
            found[MISLED].append(combine(misled, hits[chosen], shuffled[chosen], shuffled, len(hits)))
            for name in (EXACT, WILSON):
                found[name].append(_binomial(int(hits[chosen].sum()), count, name))
        for method, guesses in found.items():
            values, low, high = np.array([(each.value, *each.interval) for each in guesses]).T
            yield {
                "labels": count,
                "method": method,
                "coverage": float(np.mean((low <= truth) & (truth <= high))),
                "width": float(np.mean(high - low)),
                "squared_error": float(np.mean((values - truth) ** 2)),
            }


@cache
def _binomial(right: int, count: int, method: str) -> ValueWithInterval:
    low, high = binomtest(right, count).proportion_ci(COVERAGE, "exact" if method == EXACT else "wilson")
    return ValueWithInterval(right / count, (low, high))


def page(results: dict[str, Any]) -> Page:
    def mean(name: str, **wanted: Any) -> float:
        values = [each[name] for each in results["records"] if wanted.items() <= each.items()]
        return float(np.mean(values)) if values else np.nan

    def both(**wanted: Any) -> str:
        return f"{100 * mean('coverage', **wanted):.1f}; {100 * mean('width', **wanted):.1f}"

    domains = list(dict.fromkeys(each["domain"] for each in results["records"]))
    overall = [["Labels", "Interval", "Coverage, %", "Lowest domain", "Width", "RMSE"]]
    for count, method in product(LABELS, (OURS, EXACT, WILSON, MISLED)):
        case = {"labels": count, "method": method}
        lowest = np.nanmin([mean("coverage", domain=name, **case) for name in domains])
        figures = (
            mean("coverage", **case),
            lowest,
            mean("width", **case),
            mean("squared_error", **case) ** 0.5,
        )
        overall.append([str(count), method, *map(points, figures)])
    cases = list(product(LABELS, (OURS, EXACT)))
    parts = [["", *(f"{count}: {method}" for count, method in cases)]]
    for key, value in [
        *(("seed", seed) for seed in results["seeds"]),
        *(("domain", name) for name in domains),
    ]:
        name = f"seed {value}" if key == "seed" else value
        parts.append([name, *(both(labels=count, method=method, **{key: value}) for count, method in cases)])
    return [
        f"# A few labels, preset `{results['preset']}`",
        f"90% intervals for LeNet-5 from MNIST, over {results['draws']:,} draws of labels for each "
        f"domain and seed. Widths and errors are in points. A misled estimate is moved by "
        f"{100 * _MISLED_BY:.0f} points, and its images' chances are shuffled."
        f"{lacking(results['missing'])}",
        Table("intervals", overall),
        "Coverage in % and width, by seed and by domain:",
        Table("seeds and domains", parts),
    ]


if __name__ == "__main__":
    run(app, "python -m experiments.few_labels")
