"""Measures the scores at a threshold beside NannyML, those of a multi-label model, and top-5 accuracy."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int
from pandas import DataFrame
from scipy.special import expit
from sklearn import metrics

import autoeval
from autoeval import Estimate
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Labelled
from experiments.features import (
    RESNET,
    Encoded,
    head_on,
    in_batches,
    read_encoded,
    stock_outputs,
    trained,
)
from experiments.render import DEFAULT, Page, Record, Results, coverage, errors, groups, where, width
from experiments.tables import Table

TITLE = "The metrics that people ship by"
THRESHOLD, SHARES = 0.3, (0.05, 0.1)
SCORES = {
    "precision": "Precision",
    "recall": "Recall",
    "auroc": "AUROC",
    "average_precision": "Average precision",
}
GIVEN, NOT_GIVEN, CBPE = "Share given", "Share not given", "NannyML's CBPE"
DIGITS, UNSHIFTED, PASCAL = "digits", "unshifted", "PASCAL"
# The constants for a rare class were chosen on these and on digits. No other collection played a part.
TUNED_ON = ("aerial", "blood_cells", "pacs", "solar_cells")
_FEWEST_IN_A_SOURCE, _FEWEST_POSITIVES, _MOST_DIGITS, _COCO_SIDE = 15, 5, 2000, 128

Scores = Float[np.ndarray, " n"]
Data = TypeVar("Data", Labelled, Encoded)


@dataclass(frozen=True)
class Sizes:
    """`classes` of a source domain are each the positive one in turn. `sets` are for the digits."""

    seeds: tuple[int, ...]
    classes: int
    training_digits: int
    sets: int
    coco_seeds: tuple[int, ...]


SIZES = {
    Preset.QUICK: Sizes((0,), 1, 2000, 48, (0,)),
    Preset.CPU: Sizes((0, 1, 2), 3, 20_000, 200, (0, 1)),
    Preset.PAPER: Sizes(tuple(range(10)), 14, 60_000, 1000, tuple(range(10))),
}


def main(
    data: common.DataOption,
    out: common.OutOption = Path("out/metrics"),
    preset: common.PresetOption = Preset.QUICK,
    collection: common.CollectionsOption = None,
    work: common.WorkOption = None,
) -> None:
    sizes, workspace, rows = SIZES[preset], Workspace(out, preset, work=work), []
    folders, nannyml = (
        collection or datasets.subfolders(data / "photos"),
        find_spec("nannyml") and version("nannyml"),
    )
    found, missing = datasets.existing(
        {
            DIGITS: data / "digits",
            "COCO": data / "coco",
            PASCAL: data / "voc_masks",
            "ImageNet": data / "imagenet",
        }
    )
    workspace.depend_on((sizes, nannyml), *folders, *found.values())
    for folder in folders:
        domains = read_encoded(workspace, folder, RESNET, datasets.PHOTOGRAPH_SIDE)
        for source, seed in product(domains, sizes.seeds):
            if len(domains[source].labels) >= datasets.FEWEST_FOR_A_SOURCE:
                work_on = partial(_on_photographs, domains, source, seed, sizes.classes)
                rows += workspace.rows(work_on, collection=folder.resolve().name, source=source, seed=seed)
    for seed in sizes.seeds if DIGITS in found else ():
        work_on = partial(_on_digits, workspace, data, sizes, seed)
        rows += workspace.rows(work_on, collection=DIGITS, source="mnist", seed=seed)
    if "COCO" in found:
        for (source, files), seed in product(_COCO_SOURCES.items(), sizes.coco_seeds):
            work_on = partial(_on_coco, found["COCO"], files, found.get(PASCAL), seed)
            rows += workspace.rows(work_on, collection="COCO", source=source, seed=seed)
    for name in ("resnet18", "resnet50") if "ImageNet" in found else ():
        work_on = partial(_on_imagenet, workspace, found["ImageNet"], name)
        rows += workspace.rows(work_on, collection=f"ImageNet, {name}", seed=0)
    workspace.finish("metrics", rows, **asdict(sizes), nannyml=nannyml, missing=missing)


def with_rare_positives(data: Data, rng: np.random.Generator) -> Data:
    """Drops images of one class at random, until the positives have a random share within `SHARES`."""
    odds = (share := rng.uniform(*SHARES)) / (1 - share)
    negatives, positives = (rng.permutation(np.flatnonzero(data.labels == label)) for label in (0, 1))
    count = min(len(positives), round(odds * len(negatives)))
    return data.take(np.sort(np.append(positives[:count], negatives[: round(count / odds)])))


def _on_photographs(domains: dict[str, Encoded], source: str, seed: int, classes: int) -> Iterator[Record]:
    rng, counts = np.random.default_rng([seed, *source.encode()]), np.bincount(domains[source].labels)
    for positive in rng.permutation(np.flatnonzero(counts >= _FEWEST_IN_A_SOURCE))[:classes].tolist():
        two = {
            name: own._replace(labels=(own.labels == positive).astype(int)) for name, own in domains.items()
        }
        classifier, two[UNSHIFTED] = trained(two.pop(source), seed)
        classifier = classifier._replace(seed_set=with_rare_positives(classifier.seed_set, rng))
        cbpe = fit_cbpe(classifier.head(classifier.seed_set.features)[:, 1], classifier.seed_set.labels)
        for name, whole in two.items():
            target = with_rare_positives(whole, rng)
            estimate = partial(classifier.estimate, target, threshold=THRESHOLD)
            found = _two_class_rows(estimate, classifier.head(target.features)[:, 1], target.labels, cbpe)
            yield from (row | {"target": name, "positive": positive} for row in found)
    if len(counts) > 10:
        classifier, _ = trained(domains[source], seed)
        for name, target in domains.items():
            if name != source:
                row = _top_five_row(
                    classifier.estimate(target), classifier.head(target.features), target.labels
                )
                yield row | {"target": name}


def _on_digits(workspace: Workspace, data: Path, sizes: Sizes, seed: int) -> Iterator[Record]:
    """A whole fit, with the companion, for a LeNet-5 that tells one digit from the others."""
    rng, (training, test) = np.random.default_rng(seed), datasets.read_mnist(data)
    positive = int(np.random.default_rng(0).permutation(10)[seed % 10])

    def of_two(digits: Labelled) -> Labelled:
        return Labelled(digits.images, (digits.labels == positive).astype(int))

    model = workspace.lenet(of_two(training).take(slice(sizes.training_digits)), 3, seed)
    compiled = jax.jit(lambda images: model(images)[0] @ np.array([-1.0, 1.0]))
    log_odds = partial(in_batches, lambda images: compiled(datasets.to_float(images)))
    unshifted, seed_set = datasets.two_fifths(of_two(test), seed)
    seed_set = with_rare_positives(seed_set, rng)
    options = {"threshold": THRESHOLD, "sets": sizes.sets, "seed": seed, "only": [DEFAULT]}
    evaluator = autoeval.fit(model, seed_set.images, seed_set.labels, **options)
    cbpe, domains = (
        fit_cbpe(log_odds(seed_set.images), seed_set.labels),
        datasets.read_digit_domains(data, True)[0],
    )
    for name, whole in (
        {name: of_two(own) for name, own in domains.items()} | {UNSHIFTED: unshifted}
    ).items():
        target = with_rare_positives(whole.take(rng.permutation(len(whole.labels))[:_MOST_DIGITS]), rng)
        if target.labels.any():
            found = _two_class_rows(
                partial(evaluator.estimate, target.images), log_odds(target.images), target.labels, cbpe
            )
            yield from (row | {"target": name, "positive": positive} for row in found)


# The files that the model and the seed set come from. Any other is a target.
_COCO_FILES = {"with masks": datasets.WITH_MASKS, "with boxes": datasets.WITH_BOXES}
_COCO_SOURCES = {"both files": tuple(_COCO_FILES), **{name: (name,) for name in _COCO_FILES}}


def read_whole_photographs(path: Path) -> Labelled:
    """Reads a COCO file's photographs, with a column of 0 and 1 for each of `datasets.CLASSES`."""
    content = json.loads(path.read_text("utf-8"))
    names = {category["id"]: category["name"] for category in content["categories"]}
    present = {(entry["image_id"], names[entry["category_id"]]) for entry in content["annotations"]}
    pictures = (datasets.open_rgb(path.parent / "images" / entry["file_name"]) for entry in content["images"])
    return Labelled(
        np.stack([datasets.to_float(np.asarray(picture.resize((_COCO_SIDE,) * 2))) for picture in pictures]),
        np.array(
            [[(entry["id"], name) in present for name in datasets.CLASSES] for entry in content["images"]],
            int,
        ),
    )


def _on_coco(folder: Path, sources: tuple[str, ...], pascal: Path | None, seed: int) -> Iterator[Record]:
    """A whole fit for a multi-label head on ResNet-18. The source is halved, for it and the seed set."""
    paths = {name: folder / file for name, file in _COCO_FILES.items()}
    targets = {
        name: read_whole_photographs(path)
        for name, path in (paths | ({PASCAL: pascal / datasets.WITH_MASKS} if pascal else {})).items()
    }
    source = Labelled(*map(np.concatenate, zip(*(targets.pop(name)[:2] for name in sources), strict=True)))
    training, seed_set = map(
        source.take, np.array_split(np.random.default_rng(seed).permutation(len(source.labels)), 2)
    )
    resnet = autoeval.load_resnet("resnet18", size=_COCO_SIDE)
    features = in_batches(jax.jit(lambda images: resnet(images)[1]), training.images)
    heads = [head_on(features, column) for column in training.labels.T]

    def model(images: Any) -> tuple[Any, Any]:
        rows = resnet(images)[1]
        return jax.numpy.stack([head(rows)[:, 1] for head in heads], axis=1), rows

    logits_of = partial(in_batches, jax.jit(lambda images: model(images)[0]))
    names: list[str] = list(datasets.CLASSES)
    options: dict[str, Any] = {"classes": names, "threshold": THRESHOLD, "seed": seed, "cache": {}}
    evaluator = autoeval.fit(model, seed_set.images, seed_set.labels, task="multilabel", **options)
    peers = list(map(fit_cbpe, logits_of(seed_set.images).T, seed_set.labels.T))
    for name, (images, marks, _) in targets.items():
        logits = logits_of(images)
        truths = list(map(_measured, logits.T, marks.T))
        for method, prior in {GIVEN: marks.mean(axis=0), NOT_GIVEN: None}.items():
            result, keys = evaluator.estimate(images, class_prior=prior), {"target": name, "method": method}
            means = {
                "macro_f1" if score == "f1" else score: np.mean([truth[score] for truth in truths])
                for score in ("f1", "accuracy", "auroc", "average_precision")
            }
            yield from (keys | row for row in _rows("mean", means, result.metrics, result.interval_by_metric))
            for label, truth in zip(names, truths, strict=True):
                found = _rows(
                    "label", truth, result.by_class.get(label, {}), result.interval_by_class.get(label, {})
                )
                yield from (keys | row | {"positive": label} for row in found if row["score"] in SCORES)
        for label, truth, cbpe, column in zip(names, truths, peers, logits.T, strict=True):
            found = (
                _rows("label", {score: truth[score] for score in SCORES}, cbpe(column), {})
                if cbpe
                else iter(())
            )
            yield from (row | {"target": name, "method": CBPE, "positive": label} for row in found)


def _on_imagenet(workspace: Workspace, folder: Path, name: str) -> Iterator[Record]:
    outputs = stock_outputs(workspace, folder, name)
    for (source, (labels, logits, features)), (target, (truth, *own)) in product(outputs.items(), repeat=2):
        if source != target:
            result = autoeval.estimate_from_outputs(
                logits, own[0], labels=labels, features=(features, own[1])
            )
            yield _top_five_row(result, own[0], truth) | {"source": source, "target": target}


def _top_five_row(
    result: Estimate, logits: Float[np.ndarray, "n k"], labels: Int[np.ndarray, " n"]
) -> Record:
    truth = {
        "top5_accuracy": metrics.top_k_accuracy_score(labels, logits, k=5, labels=range(logits.shape[1]))
    }
    return next(_rows("top five", truth, result.metrics, result.interval_by_metric))


def _measured(log_odds: Scores, labels: Int[np.ndarray, " n"]) -> dict[str, float]:
    predicted = expit(log_odds) >= THRESHOLD
    return {
        "precision": metrics.precision_score(labels, predicted, zero_division=0),
        "recall": metrics.recall_score(labels, predicted),
        "f1": metrics.f1_score(labels, predicted),
        "accuracy": metrics.accuracy_score(labels, predicted),
        "auroc": metrics.roc_auc_score(labels, log_odds),
        "average_precision": metrics.average_precision_score(labels, log_odds),
    }


def _rows(
    kind: str, truth: Mapping[str, Any], found: Mapping[str, float], bounds: Mapping[str, Any]
) -> Iterator[Record]:
    """A score that a method does not give counts as 0, or for AUROC as a half."""
    for score, value in truth.items():
        estimate, (low, high) = found.get(score, np.nan), bounds.get(score) or (np.nan, np.nan)
        estimate = (score == "auroc") / 2 if np.isnan(estimate) else estimate
        yield {"kind": kind, "score": score, "truth": value, "estimate": estimate, "low": low, "high": high}


Cbpe = Callable[[Scores], dict[str, float]]


def _two_class_rows(
    estimate: Callable[..., Estimate], log_odds: Scores, labels: Int[np.ndarray, " n"], cbpe: Cbpe | None
) -> Iterator[Record]:
    """The target's labels only score, and give the share of positives where the method's name says so."""
    if labels.sum() < _FEWEST_POSITIVES:
        return
    truth = {score: value for score, value in _measured(log_odds, labels).items() if score in SCORES}
    answers: dict[str, Any] = {CBPE: (cbpe(log_odds), {})} if cbpe else {}
    for method, prior in {GIVEN: np.bincount(labels), NOT_GIVEN: None}.items():
        result = estimate(class_prior=prior)
        answers[method] = (
            result.metrics | result.by_class.get("1", {}),
            result.interval_by_metric | result.interval_by_class.get("1", {}),
        )
    for method, answer in answers.items():
        yield from (
            row | {"method": method, "positives": labels.sum()}
            for row in _rows("two classes", truth, *answer)
        )


def fit_cbpe(log_odds: Scores, labels: Int[np.ndarray, " n"]) -> Cbpe | None:
    """Calibrates NannyML's confidence-based performance estimation on the seed set, if it is installed."""
    if not find_spec("nannyml") or labels.sum() < 2:
        return None
    names = {score: score.replace("auroc", "roc_auc") for score in SCORES}
    columns = {"y_pred_proba": "p", "y_pred": "predicted", "y_true": "label"}
    estimator = common.open_nannyml().CBPE(
        metrics=list(names.values()), problem_type="classification_binary", chunk_number=1, **columns
    )

    def as_table(scores: Scores) -> DataFrame:
        return DataFrame(
            {"p": expit(scores.astype(float)), "predicted": (expit(scores) >= THRESHOLD).astype(int)}
        )

    def estimate(scores: Scores) -> dict[str, float]:
        with warnings.catch_warnings(action="ignore"):
            table = estimator.estimate(as_table(scores)).filter(period="analysis").to_df()
        return {score: float(table[name, "value"].iloc[-1]) for score, name in names.items()}

    with warnings.catch_warnings(action="ignore"):  # It advises more chunks, but a target is one.
        estimator.fit(as_table(log_odds).assign(label=labels))
    return estimate


def mean_of(rows: DataFrame, figure: Callable[[DataFrame], float] = lambda own: errors(own).mean()) -> float:
    """Averages a figure over the collections, in points. By default it is the mean error."""
    return 100 * float(np.mean([figure(own) for _, own in groups(rows, "collection")] or np.nan))


def parts_of(results: Results) -> dict[str, DataFrame]:
    """The two-class rows, by the groups of collections that are reported."""
    rows = results.of("two classes")
    shifted = rows[rows.target != UNSHIFTED]
    is_tuned, is_digits = shifted.collection.isin(TUNED_ON), shifted.collection == DIGITS
    return {
        "All": shifted,
        "Photographs, tuned on": shifted[is_tuned],
        "Photographs, kept back": shifted[~is_tuned & ~is_digits],
        "Digits, tuned on": shifted[is_digits],
        "Unshifted": where(rows, target=UNSHIFTED),
    }


def _errors_table(name: str, first: str, parts: Mapping[str, DataFrame]) -> Table:
    def cell(rows: DataFrame) -> str:
        found = (where(rows, method=method) for method in (GIVEN, NOT_GIVEN, CBPE))
        return " / ".join(f"{mean_of(own):.1f}" if len(own) else "-" for own in found)

    cells = [[title, *(cell(where(rows, score=score)) for score in SCORES)] for title, rows in parts.items()]
    return Table(name, [first, *SCORES.values()], cells)


def _with_intervals(own: DataFrame) -> str:
    return f"{mean_of(own):.1f}; {mean_of(own, coverage):.0f}; {mean_of(own, width):.0f}"


def _intervals_table(name: str, rows: DataFrame) -> Table:
    cells = [
        [
            method,
            *(_with_intervals(own) for _, own in groups(where(rows, method=method), "score")),
        ]
        for method in (GIVEN, NOT_GIVEN)
    ]
    return Table(name, ["Prior", *(SCORES.get(score, score) for score in rows.score.unique())], cells)


def page(results: Results) -> Page:
    parts = parts_of(results)
    yield (
        f"Every model decides at a probability of {THRESHOLD}. A cell of errors has the mean absolute error "
        "in points: with the share of positives given / without it / for NannyML's CBPE, which takes no "
        "share. A cell of intervals has that error; the 90% intervals' coverage in %; and their mean width."
    )
    yield "## Two classes"
    yield (
        f"One class is told from the rest. The seed set and each target are thinned to {SHARES[0]:.0%} to "
        f"{SHARES[1]:.0%} positives, and a target is another domain. Each collection counts equally."
    )
    yield _errors_table("two classes", "Collections", parts)
    yield _intervals_table("two classes intervals", parts["All"])
    by_collection = {
        f"{name} ({len(where(own, method=GIVEN, score='auroc'))}, {own.positives.mean():.0f}, "
        f"{where(own, score='auroc').truth.mean():.0%})": own
        for name, own in groups(parts["All"], "collection")
    }
    yield _errors_table("collections", "Collection (targets, mean positives, true AUROC)", by_collection)
    by_seed = {
        f"{name}, seed {seed}": own
        for (name, seed), own in groups(
            parts["All"].sort_values(["collection", "seed"]), ["collection", "seed"]
        )
    }
    yield _errors_table("seeds", "Collection", by_seed)
    if len(labels := results.of("label")):
        yield "## Multi-label"
        yield "Each of COCO's 12 labels, as common as it is:"
        pairs = {
            f"{source} to {target}, seed {seed}": own
            for (source, target, seed), own in groups(labels, ["source", "target", "seed"])
        }
        yield _errors_table("labels", "Pair", {"All": labels} | pairs)
        yield _intervals_table("labels intervals", labels)
        yield "The means over the labels:"
        yield _intervals_table("means", results.of("mean"))
    if len(top := results.of("top five")):
        yield "## Top-5 accuracy"
        cells = [
            [
                name,
                f"{100 * own.truth.mean():.1f}",
                _with_intervals(own),
                ", ".join(f"{100 * error:.1f}" for error in errors(own)),
            ]
            for name, own in groups(top, "collection")
        ]
        yield Table("top five", ["Collection", "Truth, %", "No prior", "Each pair's and seed's error"], cells)


if __name__ == "__main__":
    common.run(main)
