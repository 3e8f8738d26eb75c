"""Measures scores by class against NannyML, chosen labels against random ones, and a monitor's alerts."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from jaxtyping import Float, Int
from pandas import DataFrame
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from typer import Option

from autoeval import Estimate, Evaluator
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Collection, Images, Labelled
from experiments.few_labels import MISLED_BY, Labelling, labels_row
from experiments.photographs import Classifier, photo_recipe, train_classifier
from experiments.render import DEFAULT, Page, Record, Results, errors, groups, points, where
from experiments.tables import Table

TITLE = "Classes, chosen labels and alerts"
DIGITS = "digits"
FEW, MANY = 50, 150
CHOSEN, MISLED = f"{FEW} chosen", f"{FEW} chosen, misled"
RANDOM_FEW, RANDOM_MANY, ALONE = f"{FEW} random", f"{MANY} random", f"{MANY} random, labels alone"

IMAGES_IN_A_DAY, DROP = 200, 0.15
_MOST_CORRUPTED, _BISECTIONS = 1000, 7


Logits = Float[np.ndarray, "n k"]
# Takes a target's logits, and returns its macro F1 and its confusion matrix.
Cbpe = Callable[[Logits], tuple[float, Float[np.ndarray, "k k"]]]


@dataclass(frozen=True)
class Sizes:
    """`sets` and `shifts` replace the defaults of `fit`. `draws` counts days, and draws of labels."""

    digit_seeds: tuple[int, ...]
    photo_seeds: tuple[int, ...]
    epochs: int
    sets: int | None
    shifts: int | None
    draws: int


SIZES = {
    Preset.QUICK: Sizes((0,), (0,), epochs=1, sets=160, shifts=8, draws=10),
    Preset.CPU: Sizes((0, 1), (0,), epochs=6, sets=None, shifts=None, draws=100),
    Preset.PAPER: Sizes((0, 1, 2, 3, 4), (0, 1, 2), epochs=6, sets=None, shifts=None, draws=1000),
}


def main(
    data: common.DataOption,
    out: common.OutOption,
    collection: Annotated[
        list[Path] | None, Option(help="A folder of photographs, as DOMAIN/CLASS/IMAGE. May be repeated.")
    ] = None,
    preset: common.PresetOption = Preset.QUICK,
) -> None:
    sizes, folders, (training, test) = SIZES[preset], collection or [], datasets.read_mnist(data)
    domains, missing = datasets.read_digit_domains(data, kept_back=preset != Preset.QUICK)
    collections, nannyml = (
        [Collection.read(folder) for folder in folders],
        find_spec("nannyml") and version("nannyml"),
    )
    workspace, rows = Workspace(out, preset), []
    workspace.depend_on((sizes, nannyml), data / "digits", *folders)

    def on_digits(seed: int) -> Iterator[Record]:
        model, (fresh, seed_set) = (
            workspace.lenet(training, sizes.epochs, seed),
            datasets.two_fifths(test, seed),
        )
        evaluator = workspace.fit(DIGITS, model, seed_set, sets=sizes.sets, seed=seed, only=[DEFAULT])
        return _trials(model, evaluator, seed_set, fresh, domains, sizes.draws)

    def on_photographs(photos: Collection, source: str, seed: int) -> Iterator[Record]:
        first, rest = datasets.two_fifths(photos.domains[source], seed)
        model, (fresh, seed_set) = (
            train_classifier(workspace, Classifier.HEAD, first, seed),
            datasets.two_fifths(rest, seed),
        )
        options: dict[str, Any] = {
            "recipe": photo_recipe(sizes.shifts),
            "seed": seed,
            "only": [DEFAULT],
            "cache": {},
        }
        evaluator = workspace.fit(f"{photos.name} {source}", model, seed_set, **options)
        return _trials(model, evaluator, seed_set, fresh, photos.targets(source), sizes.draws)

    for seed in sizes.digit_seeds:
        rows += workspace.rows(partial(on_digits, seed), collection=DIGITS, source="mnist", seed=seed)
    for photos in collections:
        for source, seed in product(photos.sources(), sizes.photo_seeds):
            rows += workspace.rows(
                partial(on_photographs, photos, source, seed),
                collection=photos.name,
                source=source,
                seed=seed,
            )
    workspace.finish("deployment", rows, **asdict(sizes), nannyml=nannyml, missing=missing)


def _trials(
    model: Any,
    evaluator: Evaluator,
    seed_set: Labelled,
    fresh: Labelled,
    targets: dict[str, Labelled],
    draws: int,
) -> Iterator[Record]:
    """`fresh` images are of the seed set's domain, but played no part in the training or in the fit."""
    classes, rng = np.unique(seed_set.labels), np.random.default_rng(evaluator.settings["seed"])
    compiled = jax.jit(lambda batch: model(batch)[0])

    def logits(images: Images) -> Logits:
        return np.concatenate(
            [compiled(datasets.to_float(images[start : start + 64])) for start in range(0, len(images), 64)]
        )

    def accuracy(data: Labelled) -> float:
        return float(np.mean(classes[logits(data.images).argmax(axis=1)] == data.labels))

    cbpe = (
        fit_cbpe(logits(seed_set.images), np.searchsorted(classes, seed_set.labels))
        if find_spec("nannyml")
        else None
    )
    for name, target in targets.items():
        by_class = _class_rows(
            evaluator.estimate(target.images), classes, target, logits(target.images), cbpe
        )
        yield from (
            {"target": name, **row} for row in (*by_class, *_label_rows(evaluator, target, draws, rng))
        )

    def day(shifted: Labelled = fresh, share: float = 0) -> Estimate:
        """Images are drawn with replacement, so that days vary as much as new images would."""
        count = round(share * IMAGES_IN_A_DAY)
        parts = [
            data.images[rng.integers(len(data.images), size=size)]
            for data, size in ((fresh, IMAGES_IN_A_DAY - count), (shifted, count))
        ]
        return evaluator.estimate(np.concatenate(list(map(datasets.to_float, parts))))

    days, clean = [day() for _ in range(draws)], accuracy(fresh)
    false_alerts = sum(evaluator.alerts(days))
    yield {
        "kind": "fit",
        "seed_images": len(seed_set.labels),
        "seed_accuracy": evaluator.seed_accuracy,
        "fresh_accuracy": clean,
        "false_alerts": false_alerts,
    }
    for cause, shifted in (targets | dict(_corrupted(fresh, accuracy, clean - DROP, rng))).items():
        if (gap := clean - accuracy(shifted)) >= DROP:
            bad_days = [day(shifted, DROP / gap) for _ in range(max(1, draws // 5))]
            first, last = (
                np.mean([evaluator.alerts([*before, bad])[-1] for bad in bad_days])
                for before in ([], days[:-1])
            )
            yield {"kind": "drop", "cause": cause, "caught": last, "caught_without_history": first}


def _class_rows(
    result: Estimate, classes: np.ndarray, target: Labelled, logits: Logits, cbpe: Cbpe | None
) -> Iterator[Record]:
    """Compares with scikit-learn's scores, over the classes that the target has."""
    labels, predicted = target.labels.astype(str), classes[logits.argmax(axis=1)].astype(str)
    present = np.unique(labels)
    precision, recall, f1, _ = precision_recall_fscore_support(
        labels, predicted, labels=present, zero_division=0
    )
    found = {
        "ours": (result.metrics["macro_f1"], np.array([result.by_class[name]["recall"] for name in present]))
    }
    if cbpe:
        macro_f1, confusion = cbpe(logits)
        recalls = confusion.diagonal() / confusion.sum(axis=1).clip(1e-12)
        found["cbpe"] = macro_f1, recalls[[classes.astype(str).tolist().index(name) for name in present]]
    for method, (macro_f1, recalls) in found.items():
        yield {
            "kind": "macro F1",
            "method": method,
            "images": result.images,
            "truth": f1.mean(),
            "estimate": macro_f1,
            "recall_error": np.abs(recalls - recall).mean(),
        }
    cells = confusion_matrix(labels, predicted, labels=result.classes)
    by_class = {"precision": precision, "recall": recall, "f1": f1}
    checked: dict[str, tuple[Any, Any]] = {
        "macro_f1": (result.interval_by_metric["macro_f1"], f1.mean()),
        "balanced_accuracy": (result.interval_by_metric["balanced_accuracy"], recall.mean()),
        **{
            score: ([result.interval_by_class[name][score] for name in present], true)
            for score, true in by_class.items()
        },
        "cell": (np.asarray(result.interval_by_cell) / result.images, cells / result.images),
    }
    for score, (bounds, true) in checked.items():
        low, high = np.moveaxis(np.array(bounds), -1, 0)
        holds = (low - 1e-9 <= true) & (true <= high + 1e-9)
        yield {"kind": "interval", "score": score, "coverage": np.mean(holds), "width": np.mean(high - low)}


def _label_rows(
    evaluator: Evaluator, target: Labelled, draws: int, rng: np.random.Generator
) -> Iterator[Record]:
    if len(target.labels) <= MANY:
        return
    result = evaluator.estimate(target.images)
    sound, misled = (Labelling(result, target, rng, misled) for misled in (False, True))
    few, many = (
        [rng.choice(len(sound.correct), count, replace=False) for _ in range(draws)] for count in (FEW, MANY)
    )
    for method, guesses in {
        CHOSEN: sound.with_chosen(FEW, draws),
        ALONE: [(sound.correct[places].mean(), math.nan, math.nan) for places in many],
        RANDOM_FEW: sound.with_random(few),
        RANDOM_MANY: sound.with_random(many),
        MISLED: misled.with_chosen(FEW, draws),
    }.items():
        yield {"method": method, **labels_row(guesses, sound.correct.mean())}


def _corrupted(
    fresh: Labelled, accuracy: Callable[[Labelled], float], wanted: float, rng: np.random.Generator
) -> Iterator[tuple[str, Labelled]]:
    """Yields the fresh images with noise and with blur, just strong enough for the `wanted` accuracy."""
    some = fresh.take(rng.permutation(len(fresh.labels))[:_MOST_CORRUPTED])
    images = datasets.to_float(some.images)
    noise, side = rng.standard_normal(images.shape, np.float32), images.shape[1]
    corruptions: dict[str, Callable[[float], Images]] = {
        "noise": lambda strength: np.clip(images + strength * noise, 0, 1),
        "blur": lambda strength: gaussian_filter(images, np.array([0, 1, 1, 0]) * strength * side / 6),
    }
    for name, corrupt in corruptions.items():
        weak, strong = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (weak + strong) / 2
            is_enough = accuracy(Labelled(corrupt(middle), some.labels)) <= wanted
            weak, strong = (weak, middle) if is_enough else (middle, strong)
        yield name, Labelled(corrupt(strong), some.labels)


def fit_cbpe(logits: Logits, labels: Int[np.ndarray, " n"]) -> Cbpe:
    """Calibrates NannyML's confidence-based performance estimation on the seed set."""
    classes = range(logits.shape[1])
    estimator = common.open_nannyml().CBPE(
        metrics=["f1", "confusion_matrix"],
        y_pred_proba={k: f"p{k}" for k in classes},
        y_pred="predicted",
        y_true="label",
        problem_type="classification_multiclass",
        chunk_number=1,
    )
    with warnings.catch_warnings(action="ignore"):  # It advises more chunks, but a target is one.
        estimator.fit(_as_table(logits).assign(label=labels))

    def estimate(target: Logits) -> tuple[float, Float[np.ndarray, "k k"]]:
        with warnings.catch_warnings(action="ignore"):
            table = estimator.estimate(_as_table(target)).filter(period="analysis").to_df()
        values = table.xs("value", axis=1, level=1).iloc[-1]
        return float(values["f1"]), np.array(
            [[values[f"true_{a}_pred_{b}"] for b in classes] for a in classes]
        )

    return estimate


def _as_table(logits: Logits) -> DataFrame:
    table = DataFrame(softmax(np.asarray(logits, float), axis=1)).add_prefix("p")
    return table.assign(predicted=np.asarray(logits).argmax(axis=1))


def _by_collection(rows: DataFrame) -> list[tuple[str, DataFrame]]:
    is_digits = rows.collection == DIGITS
    kept_back = is_digits & rows.target.map(lambda name: name.startswith(datasets.DIGITS_KEPT_BACK))
    parts = [
        *groups(rows, "collection"),
        ("digits, kept back", rows[kept_back]),
        ("all photographs", rows[~is_digits]),
    ]
    return [(name, part) for name, part in parts if len(part)]


def _class_errors(rows: DataFrame) -> list[str]:
    methods = [where(rows, method=method) for method in ("ours", "cbpe")]
    return [
        *(points(errors(own).mean()) for own in methods),
        *(points(own.recall_error.mean()) for own in methods),
    ]


def page(results: Results) -> Page:
    nannyml, draws = results.settings["nannyml"], results.settings["draws"]
    scores, intervals = results.of("macro F1"), results.of("interval")
    labels = results.of("labels").reindex(
        columns=[*_FIT, "target", "method", "squared_error", "bias", "coverage", "width"]
    )
    titles = ["Macro F1: ours", "CBPE", "A class's recall: ours", "CBPE"]
    yield "LeNet-5 on digits, and a ResNet-18 with a new head on photographs."
    yield "## Scores by class"
    peer = f"CBPE is that of NannyML {nannyml}" if nannyml else "NannyML is not installed"
    yield f"Mean absolute errors in points. {peer}. Both methods learn from the same seed set."
    cells = [
        [name, len(where(own, method="ours")), *_class_errors(own)] for name, own in _by_collection(scores)
    ]
    yield Table("classes", ["Targets", "Cases", *titles], cells)
    yield "Coverage in % and width in points of the 90% intervals. A cell's width is a share of all images:"
    cells = [
        [
            name,
            *(
                f"{100 * own.coverage.mean():.0f}; {100 * own.width.mean():.1f}"
                for _, own in groups(part, "score")
            ),
        ]
        for name, part in _by_collection(intervals)
    ]
    yield Table("intervals", ["Targets", *intervals.score.unique()], cells)
    yield "## Chosen labels"
    yield (
        f"Over {draws} draws for each target with more than {MANY} images. Random labels are combined with "
        "the label-free estimate, unless they stand alone. A misled estimate is moved by "
        f"{100 * MISLED_BY:.0f} points, and its images' chances are shuffled."
    )
    cells = [
        [
            name,
            method,
            *map(
                points,
                (
                    own.squared_error.mean() ** 0.5,
                    own.bias.mean(),
                    own.coverage.mean(),
                    own.coverage.min(),
                    own.width.mean(),
                ),
            ),
        ]
        for name, part in _by_collection(labels)
        for method, own in groups(part, "method")
    ]
    yield Table("labels", ["Targets", "Labels", "RMSE", "Bias", "Coverage, %", "Lowest case", "Width"], cells)
    yield "## Alerts"
    yield (
        f"A day has {IMAGES_IN_A_DAY} images, drawn from clean ones that played no part in the "
        "fit. For a drop, enough are replaced by another domain's, or made noisy or blurred, to cost "
        f"{100 * DROP:.0f} points. Drops are judged after the unshifted days, and as the first day."
    )
    yield _alert_table(results)
    yield "## Every case"
    cells = []
    for (*fit, target), own in groups(scores, [*_FIT, "target"]):
        case = where(labels, **dict(zip(_FIT, fit, strict=True)), target=target)
        by_labels = (
            points(where(case, method=method).squared_error.mean() ** 0.5) for method in (CHOSEN, ALONE)
        )
        cells.append(
            [_FIT_TITLE.format(*fit), target, points(own.truth.mean()), *_class_errors(own), *by_labels]
        )
    yield Table(
        "cases", ["Fit", "Target", "True macro F1", *titles, f"RMSE: {CHOSEN}", f"RMSE: {ALONE}"], cells
    )


_FIT, _FIT_TITLE = ["collection", "source", "seed"], "{}: {}, seed {}"


def _alert_table(results: Results) -> Table:
    caught, fits, cells = ["caught", "caught_without_history"], results.of("fit"), []
    drops = results.of("drop").reindex(columns=[*_FIT, "cause", *caught])
    for fit in fits.itertuples():
        own = where(drops, collection=fit.collection, source=fit.source, seed=fit.seed)
        worst = f"{own.cause[own.caught.idxmin()]}: {100 * own.caught.min():.0f}" if len(own) else "-"
        title = _FIT_TITLE.format(fit.collection, fit.source, fit.seed)
        cells.append(
            [
                title,
                fit.seed_images,
                points(fit.seed_accuracy),
                points(fit.fresh_accuracy),
                fit.false_alerts,
                *map(points, own[caught].mean()),
                worst,
            ]
        )
    cells.append(
        ["Mean", "", "", "", f"{fits.false_alerts.mean():.1f}", *map(points, drops[caught].mean()), ""]
    )
    header = [
        "Fit",
        "Seed images",
        "Seed, %",
        "Clean days, %",
        f"False alerts in {results.settings['draws']} days",
    ]
    return Table("alerts", [*header, "Drops caught, %", "As the first day", "Worst cause"], cells)


if __name__ == "__main__":
    common.run(main)
