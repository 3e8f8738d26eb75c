"""The default estimate in eight fields, from stored features. It also fits the constants of the interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from pandas import DataFrame
from sklearn.metrics import f1_score

import autoeval
from autoeval import Estimate, InputError
from experiments import common, datasets
from experiments.common import Preset, Workspace, codes
from experiments.datasets import Labelled
from experiments.features import RESNET, SIGLIP, Classifier, Encoded, read_encoded, stock_outputs, trained
from experiments.few_labels import Labelling, labels_row
from experiments.render import (
    COLOURS,
    MARKERS,
    Page,
    Plot,
    Record,
    Results,
    beside_truth,
    coverage,
    groups,
    panels,
    points,
    rmse,
    where,
    width,
)
from experiments.tables import Table

TITLE = "Eight fields"
# Each classifier's backbone, and the side of the images that it and the encoder get.
SIDES = {RESNET: datasets.PHOTOGRAPH_SIDE, SIGLIP: 160}
# The seeds, the classifiers, and the draws of labels for each target.
SIZES = {
    Preset.QUICK: ((0,), (RESNET,), 2),
    Preset.CPU: ((0, 1, 2), (RESNET, SIGLIP), 20),
    Preset.PAPER: ((0, 1, 2, 3, 4), (RESNET, SIGLIP), 200),
}
AS_IT_IS, THINNED, UNSHIFTED = "As it is", "Thinned", "Unshifted, thinned"
GIVEN, THINNED_GIVEN = "Mix given", "Thinned, mix given"
RANDOM, CHOSEN = "20 random labels", "50 chosen labels"
KNOWN, WITH_UNKNOWN = "Known classes", "A fifth unknown"
# The constants, by the margin that each multiplies, and the values that are tried.
CONSTANTS = {"shift": np.arange(0, 0.6, 0.01), "mix": np.arange(0, 6, 0.1)}
# A miss costs this many times its size, which makes a 90% interval the cheapest.
_MISS = 20
# The targets that the constants are fitted on. Mixes as far off as the thinned ones are rare.
_WEIGHTS = {AS_IT_IS: 1, GIVEN: 1, THINNED: 0.2}
_CAUSES = ("sampling", "shift", "mix", "collapse", "unknown")
_SIDES = ("below", "above")
_LACKED_CLASSES, _FEWEST_CLASSES_TO_LACK_SOME = 2, 7
_SEED_SHARES = (0.15, 0.3, 0.5, 0.7)
_STOCK = ("resnet18", "resnet50")


def main(
    data: common.DataOption,
    out: common.OutOption = Path("out/fields"),
    preset: common.PresetOption = Preset.QUICK,
    collection: common.CollectionsOption = None,
    work: common.WorkOption = None,
) -> None:
    (seeds, backbones, draws), workspace = SIZES[preset], Workspace(out, preset, work=work)
    folders = collection or datasets.subfolders(data / "photos")
    if len(folders) < 2:
        raise InputError("Each collection is left out in turn, so two or more are needed.")
    workspace.depend_on(preset, *folders)
    fits = [
        Fit(folder.resolve().name, backbone, domains, source, seed)
        for folder, backbone in product(folders, backbones)
        for domains in [read_encoded(workspace, folder, backbone, SIDES[backbone])]
        for source, seed in product(domains, seeds)
        if len(domains[source].labels) >= datasets.FEWEST_FOR_A_SOURCE
    ]
    margins = DataFrame(
        [row for fit in fits for row in workspace.rows(fit.margins, **fit.keys, part="margins")]
    )
    rows = [{"kind": "constants", "collection": "None", **fit_constants(margins)}]
    for name, own in groups(margins, "collection"):
        tuning = fit_constants(margins.drop(own.index))
        rows.append({"kind": "constants", "collection": name, **tuning})
        for fit in (fit for fit in fits if fit.collection == name):
            rows += workspace.rows(partial(fit.rows, workspace, tuning, draws), **fit.keys)
    stock, missing = datasets.existing({"ImageNet": data / "imagenet"})
    for folder, name in product(stock.values(), _STOCK[: len(backbones)]):
        rows += workspace.rows(partial(_stock_rows, workspace, folder, name), classifier=name)
    workspace.finish("fields", rows, draws=draws, missing=missing)


@dataclass(frozen=True)
class Fit:
    """A classifier from one source domain. A target's labels only score, unless the case says otherwise."""

    collection: str
    backbone: str
    domains: dict[str, Encoded]
    source: str
    seed: int

    @property
    def keys(self) -> Record:
        return {
            "collection": self.collection,
            "classifier": self.backbone,
            "source": self.source,
            "seed": self.seed,
        }

    def _cases(self) -> Iterator[tuple[Classifier, Record, Encoded, Any]]:
        """Yields the classifier, the case's names, the target, and the class mix to give."""
        classifier, unshifted = trained(self.domains[self.source], self.seed)
        rng, classes = (
            np.random.default_rng([self.seed, *self.source.encode()]),
            classifier.seed_set.labels.max() + 1,
        )
        for name, whole in (self.domains | {self.source: unshifted}).items():
            rare = np.isin(whole.labels, rng.permutation(classes)[: classes // 2])
            thinned = whole.take(~rare | (rng.random(len(rare)) < 0.1))
            cases = {AS_IT_IS: whole, THINNED: thinned, GIVEN: whole, THINNED_GIVEN: thinned}
            for case, target in ({UNSHIFTED: thinned} if name == self.source else cases).items():
                prior = (
                    np.bincount(target.labels, minlength=classes) if case in (GIVEN, THINNED_GIVEN) else None
                )
                yield classifier, {"target": name, "case": case}, target, prior

    def margins(self) -> Iterator[Record]:
        """Measures each error beside its margins, with both constants at 1."""
        for classifier, case, target, prior in self._cases():
            if case["case"] not in _WEIGHTS:
                continue
            result = classifier.estimate(
                target, class_prior=prior, tuning={f"{name}_error": 1 for name in CONSTANTS}
            )
            margins = {
                f"{cause} {side}": result.margins[cause][place]
                for cause in _CAUSES
                for place, side in enumerate(_SIDES)
            }
            yield case | margins | {"error": classifier.is_right(target).mean() - result.value}

    def rows(self, workspace: Workspace, tuning: dict[str, float], draws: int) -> Iterator[Record]:
        rng = np.random.default_rng(self.seed)
        for classifier, case, target, prior in self._cases():
            result = classifier.estimate(target, class_prior=prior, tuning=tuning)
            row = case | _scored(result, target.labels, classifier.head(target.features))
            yield row | {"agreement": result.by_method["encoder_agreement"]}
            if case["case"] == AS_IT_IS:
                logits = classifier.head(classifier.seed_set.features), classifier.head(target.features)
                peers = _peers(workspace, *logits, classifier.seed_set.labels)
                yield from (
                    row | {"kind": "peer", "method": name, "estimate": value} for name, value in peers.items()
                )
                labelling = Labelling(result, Labelled(target.features, target.labels), rng, misled=False)
                samples = [
                    rng.choice(len(target.labels), min(20, len(target.labels)), replace=False)
                    for _ in range(draws)
                ]
                guesses = {
                    RANDOM: labelling.with_random(samples),
                    CHOSEN: labelling.with_chosen(min(50, len(target.labels)), draws),
                }
                yield from (
                    case | labels_row(found, row["truth"]) | {"case": name} for name, found in guesses.items()
                )
        yield from self._with_unknown_classes(tuning, rng)

    def _with_unknown_classes(self, tuning: dict[str, float], rng: np.random.Generator) -> Iterator[Record]:
        """Trains without the last classes. Their images count as wrong."""
        known = self.domains[self.source].labels.max() + 1 - _LACKED_CLASSES
        if known + _LACKED_CLASSES < _FEWEST_CLASSES_TO_LACK_SOME or self.backbone != RESNET:
            return
        order = rng.permutation(known + _LACKED_CLASSES)
        domains = {
            name: domain._replace(labels=order[domain.labels]) for name, domain in self.domains.items()
        }
        source = domains.pop(self.source)
        classifier, _ = trained(source.take(source.labels < known), self.seed)
        for name, domain in domains.items():
            usual, new = (
                rng.permutation(np.flatnonzero(rows))
                for rows in (domain.labels < known, domain.labels >= known)
            )
            count = min(len(new), len(usual) // 4)
            for case, chosen in {
                KNOWN: usual,
                WITH_UNKNOWN: np.append(usual[: 4 * count], new[:count]),
            }.items():
                if len(chosen):
                    target = domain.take(chosen)
                    row = _scored(
                        classifier.estimate(target, tuning=tuning),
                        target.labels,
                        classifier.head(target.features),
                    )
                    yield row | {"kind": "unknown", "target": name, "case": case}


def _scored(result: Estimate, labels: np.ndarray, logits: Float[np.ndarray, "n k"]) -> Record:
    predicted, (low, high) = logits.argmax(axis=1), result.interval or (0, 1)
    f1_low, f1_high = result.interval_by_metric["macro_f1"] or (0, 1)
    f1 = f1_score(labels, predicted, labels=np.unique(labels), average="macro", zero_division=0)
    return {
        "kind": "estimate",
        "images": result.images,
        "truth": np.mean(predicted == labels),
        "estimate": result.value,
        "low": low,
        "high": high,
        "mix_source": result.mix_source,
        "unknown_share": result.unknown_share,
        "f1_error": abs(result.metrics["macro_f1"] - f1),
        "f1_covered": f1_low <= f1 <= f1_high,
        "warnings": codes(result.warnings),
    }


def _peers(
    workspace: Workspace, labelled: np.ndarray, target: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    names = ("cot", "cott", "atc_mc")

    def estimates() -> np.ndarray:
        by_method = autoeval.estimate_from_outputs(labelled, target, labels=labels).by_method
        return np.array([by_method[name] for name in names])

    return dict(
        zip(names, workspace.stored("peers", estimates, labelled, target, labels).tolist(), strict=True)
    )


def fit_constants(margins: DataFrame) -> dict[str, float]:
    """Finds the constants with the lowest mean interval score (Gneiting and Raftery, 2007)."""
    weights = (
        margins.case.map(_WEIGHTS).to_numpy()
        / margins.groupby(["collection", "case"]).error.transform("size").to_numpy()
    )
    grid = dict(zip(CONSTANTS, np.meshgrid(*CONSTANTS.values(), [0])[:2], strict=True))
    below, above = (
        np.sqrt(sum((grid.get(cause, 1) * margins[f"{cause} {side}"].to_numpy()) ** 2 for cause in _CAUSES))
        for side in _SIDES
    )
    errors = margins.error.to_numpy()
    scores = (below + above + _MISS * np.maximum(errors - above, -errors - below).clip(0)) @ weights
    return {f"{name}_error": round(float(values.flat[scores.argmin()]), 2) for name, values in grid.items()}


def _stock_rows(workspace: Workspace, folder: Path, name: str) -> Iterator[Record]:
    """A published ImageNet model with no second opinion, from each domain to each other one.

    Random seed sets from all domains follow, which lack many of the other images' classes.
    """
    outputs = stock_outputs(workspace, folder, name)
    pairs = list(permutations(outputs.items(), 2))
    pooled = list(map(np.concatenate, zip(*outputs.values(), strict=True)))
    for share in _SEED_SHARES:
        order = np.random.default_rng(0).permutation(len(pooled[0]))
        parts = np.split(order, [round(share * len(order))])
        seed_set, rest = (tuple(array[part] for array in pooled) for part in parts)
        pairs.append(((f"{len(parts[0])} at random", seed_set), ("the rest", rest)))
    for (source, (labels, logits, features)), (target, (truth, *own)) in pairs:
        result = autoeval.estimate_from_outputs(logits, own[0], labels=labels, features=(features, own[1]))
        yield _scored(result, truth, own[0]) | {
            "kind": "stock",
            "source": source,
            "target": target,
            "cot": _peers(workspace, logits, own[0], labels)["cot"],
            "in_missing_classes": 1 - np.isin(truth, labels).mean(),
        }


def by_collection(rows: DataFrame) -> DataFrame:
    """Each collection's RMSE, coverage and mean width, for rows of estimates or of draws of labels."""
    figures = {
        name: (own.squared_error.mean() ** 0.5, own.coverage.mean(), own.width.mean())
        if own.kind.iloc[0] == "labels"
        else (rmse(own), coverage(own), width(own))
        for name, own in groups(rows, "collection")
    }
    return DataFrame.from_dict(figures, "index", columns=["rmse", "coverage", "width"])


def cases_of(results: Results, classifier: str) -> dict[str, DataFrame]:
    rows = where(results.table, kind=["estimate", "labels"], classifier=classifier)
    return {
        case: by_collection(where(rows, case=case))
        for case in (AS_IT_IS, GIVEN, THINNED_GIVEN, RANDOM, CHOSEN, THINNED, UNSHIFTED)
    }


def _cell(figures: Sequence[float]) -> str:
    return "{:.1f}; {:.0f}; {:.0f}".format(*(100 * figure for figure in figures))


def page(results: Results) -> Page:
    estimates = results.of("estimate")
    yield (
        "A head on a frozen backbone trains on two fifths of a source domain, and two fifths are the seed "
        "set. Every other domain is a target, and the last fifth is the unshifted one. A thinned target "
        "keeps a tenth of the images of half of its classes. Labels are drawn "
        f"{results.settings['draws']} times. Each collection's intervals use constants that were fitted on "
        "the others."
    )
    yield "A cell has the RMSE in points, the 90% intervals' coverage in %, and their mean width in points."
    for classifier, rows in groups(estimates, "classifier"):
        cases, whole = cases_of(results, classifier), where(rows, case=AS_IT_IS)
        yield f"## {classifier}"
        cells = [
            [case, _cell(own.mean().tolist()), *map(_cell, own.to_numpy().tolist())]
            for case, own in cases.items()
        ]
        peers = dict(groups(results.of("peer", classifier=classifier), "method"))
        agreement = {
            f"encoder_agreement, {case.lower()}": own.assign(estimate=own.agreement)
            for case, own in groups(where(rows, case=[AS_IT_IS, THINNED, UNSHIFTED]), "case")
        }
        for method, own in (peers | agreement).items():
            errors = by_collection(own).rmse
            cells.append([method, *(f"{100 * error:.1f}" for error in (errors.mean(), *errors))])
        for title, column in {
            "True accuracy, %": "truth",
            "Macro F1: mean error": "f1_error",
            "Macro F1: coverage, %": "f1_covered",
        }.items():
            means = whole.groupby("collection", sort=False)[column].mean()
            cells.append([title, *(f"{100 * mean:.1f}" for mean in (means.mean(), *means))])
        yield Table(f"{classifier} summary", ["Target", "Mean", *cases[AS_IT_IS].index], cells)
        by_seed = [f"{100 * by_collection(own).rmse.mean():.1f}" for _, own in groups(whole, "seed")]
        yield f"As it is, the seeds have mean RMSEs of {', '.join(by_seed)}."
    yield Plot("estimated_against_true.png", "Estimated against true accuracy", partial(_plot, estimates))
    yield "## The interval's constants"
    constants = [
        [row.collection, row.shift_error, row.mix_error] for row in results.of("constants").itertuples()
    ]
    yield Table("constants", ["Left out", "shift_error", "mix_error"], constants)
    if len(unknown := results.of("unknown")):
        yield "## Unknown classes"
        yield f"The head lacks {_LACKED_CLASSES} classes. The last column is the mean `unknown_share`."
        cells = [
            [*key, _cell(by_collection(own).mean().tolist()), points(own.unknown_share.mean())]
            for key, own in groups(unknown, ["collection", "case"])
        ]
        yield Table("unknown", ["Collection", "Target", "Default", "Unknown, %"], cells)
    if len(stock := results.of("stock")):
        yield "## Stock ImageNet models"
        cells = [
            [
                row.classifier,
                f"{row.source} to {row.target}",
                points(row.in_missing_classes),
                beside_truth(row),
                points(row.cot),
                row.warnings,
            ]
            for row in stock.fillna({"warnings": ""}).itertuples()
        ]
        header = ["Model", "Pair", "In missing classes, %", "Truth; estimate, %", "COT, %", "Warnings"]
        yield Table("stock", header, cells)
    yield "## Every pair, as it is"
    yield "True accuracy, then the estimate and its interval, in %, and where its class mix came from:"
    whole = where(estimates, case=AS_IT_IS)
    cells = [
        [
            f"{source} to {target}",
            classifier,
            *(f"{beside_truth(row)}, {row.mix_source}" for row in own.itertuples()),
        ]
        for (_, source, target, classifier), own in groups(
            whole, ["collection", "source", "target", "classifier"]
        )
    ]
    yield Table("pairs", ["Pair", "Classifier", *(f"Seed {seed}" for seed in whole.seed.unique())], cells)


def _plot(estimates: DataFrame) -> Figure:
    figure, row_of_axes = panels(3, (4.4, 5))
    for axes, case in zip(row_of_axes, (AS_IT_IS, GIVEN, THINNED), strict=True):
        axes.axline((0, 0), slope=1, color="black", linewidth=0.8)
        for place, (name, rows) in enumerate(groups(where(estimates, case=case), "collection")):
            colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place // len(COLOURS) % len(MARKERS)]
            axes.vlines(100 * rows.truth, 100 * rows.low, 100 * rows.high, colour, alpha=0.2)
            axes.scatter(100 * rows.truth, 100 * rows.estimate, 16, colour, marker=marker, label=name)
        axes.set(
            title=case,
            xlabel="True accuracy, %",
            ylabel="Estimate and 90% interval, %",
            xlim=(0, 100),
            ylim=(0, 100),
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
    return figure


if __name__ == "__main__":
    common.run(main, cache=False)
