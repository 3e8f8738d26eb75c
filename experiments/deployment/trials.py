"""Measures one fit's scores by class, its chosen labels and its alerts. The targets' labels only score."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from autoeval.data.images import Images, to_float
from autoeval.evaluator.alerts import baseline_of, baselines_by_day
from autoeval.evaluator.estimating import Judged, estimate_from_row, judge, with_class_scores
from autoeval.evaluator.fit import learn
from autoeval.evaluator.results import Estimate
from autoeval.metaset.summarise import RealRows
from autoeval.methods.confusion import class_scores
from autoeval.methods.few_labels import ValueWithInterval, choose_by_strata, combine, combine_chosen
from autoeval.models.model import outputs_of
from experiments.deployment.cbpe import fit_cbpe, installed_version
from experiments.deployment.fits import Fit, Labelled

Record = dict[str, Any]

FEW, MANY = 50, 150
CHOSEN, MISLED = f"{FEW} chosen", f"{FEW} chosen, misled"
RANDOM_FEW, RANDOM_MANY, ALONE = f"{FEW} random", f"{MANY} random", f"{MANY} random, labels alone"
MISLED_BY = 0.3

IMAGES_IN_A_DAY, DROP = 200, 0.15
_MOST_CORRUPTED, _BISECTIONS = 1000, 7


def run_trials(fit: Fit, draws: int, seed: int) -> Record:
    state, rng = learn(fit.generated, pictures=False), np.random.default_rng(seed)
    rows, prior = (
        RealRows(state.models, fit.generated.reducer),
        np.array(state.record.seed_class_mix, np.float32),
    )
    clean, names = fit.generated.clean, state.task.label_names(state.model)
    cbpe = fit_cbpe(np.asarray(clean.seed.logits), clean.labels) if installed_version() else None
    targets = []
    for name, target in fit.targets.items():
        judged = judge(state, rows.of_outputs(target.outputs, name, prior), prior)
        assert judged.breakdown is not None
        result = with_class_scores(judged.result, judged.breakdown, names, state.record.method)
        scores = _class_errors(result, target, cbpe)
        targets.append({"target": name, **scores, "labels": _label_errors(judged, target, draws, rng)})

    def estimate(day: Labelled) -> Estimate:
        # Fewer methods than the evaluator has, since an alert reads only its headline.
        return estimate_from_row(headline_alone, rows.of_outputs(day.outputs, "a day", prior), None)

    headline = tuple(each for each in state.methods.estimators if each.name == state.record.method)
    headline_alone = replace(state, methods=state.methods._replace(estimators=headline))
    days = [estimate(_drawn(fit.fresh, IMAGES_IN_A_DAY, rng)) for _ in range(draws)]
    baselines = list(baselines_by_day(baseline_of(state), days))
    drops = []
    for cause, shifted in {**fit.targets, **dict(_corrupted(fit, rng))}.items():
        if (gap := fit.fresh.hits.mean() - shifted.hits.mean()) >= DROP:
            found = [estimate(_mixed(fit.fresh, shifted, DROP / gap, rng)) for _ in range(max(1, draws // 5))]
            caught = [
                float(np.mean(list(map(each.has_dropped, found)))) for each in (baselines[0], baselines[-1])
            ]
            drops.append({"cause": cause, "caught_without_history": caught[0], "caught": caught[1]})
    return {
        "seed_accuracy": state.record.seed_accuracy,
        "seed_images": state.record.seed_images,
        "fresh_accuracy": float(fit.fresh.hits.mean()),
        "targets": targets,
        "false_alerts": sum(baseline.has_dropped(day) for baseline, day in zip(baselines, days, strict=True)),
        "drops": drops,
    }


def _class_errors(result: Estimate, target: Labelled, cbpe: Callable[[Any], Any] | None) -> Record:
    """Compares with scikit-learn's scores, over the classes that the target has."""
    present = np.unique(target.labels)
    found = precision_recall_fscore_support(
        target.labels, target.predicted, labels=present, average=None, zero_division=0
    )
    truth = dict(zip(("precision", "recall", "f1"), found, strict=False))
    names = [result.classes[k] for k in present]
    record: Record = {"images": len(target.labels), "true_macro_f1": truth["f1"].mean(), "intervals": {}}
    record["ours"] = {
        "macro_f1": result.metrics["macro_f1"],
        "recall_error": np.abs([result.by_class[name]["recall"] for name in names] - truth["recall"]).mean(),
    }
    if cbpe:
        macro_f1, confusion = cbpe(np.asarray(target.outputs.logits))
        recall = class_scores(confusion)["recall"].values[present]
        record["cbpe"] = {"macro_f1": macro_f1, "recall_error": np.abs(recall - truth["recall"]).mean()}
    assert result.interval_by_cell is not None
    cells = confusion_matrix(target.labels, target.predicted, labels=np.arange(len(result.classes)))
    checked = {
        "macro_f1": (result.interval_by_metric["macro_f1"], truth["f1"].mean()),
        "balanced_accuracy": (result.interval_by_metric["balanced_accuracy"], truth["recall"].mean()),
        **{
            score: ([result.interval_by_class[name][score] for name in names], truth[score])
            for score in truth
        },
        "cell": (result.interval_by_cell / result.images, cells / result.images),
    }
    for name, (bounds, true) in checked.items():
        low, high = np.moveaxis(np.array(bounds), -1, 0)
        holds = (low - 1e-9 <= true) & (true <= high + 1e-9)
        record["intervals"][name] = {"coverage": float(np.mean(holds)), "width": float(np.mean(high - low))}
    return record


def _label_errors(judged: Judged, target: Labelled, draws: int, rng: np.random.Generator) -> Record:
    """A misled estimate is moved by `MISLED_BY`, and its images' chances are shuffled."""
    assert judged.images is not None and judged.by_image is not None and judged.result.interval is not None
    hits, count, value = target.hits, len(target.labels), judged.result.value
    if count <= MANY:
        return {}
    label_free, away = (
        ValueWithInterval(value, judged.result.interval),
        -MISLED_BY if value > 0.5 else MISLED_BY,
    )
    misled = ValueWithInterval(value + away, (label_free.interval[0] + away, label_free.interval[1] + away))
    chances, plain, found = judged.images.values, judged.by_image.values, defaultdict(list)
    cases = {CHOSEN: (label_free, chances), MISLED: (misled, rng.permutation(chances))}
    for _ in range(draws):
        for name, (estimate, of_images) in cases.items():
            places, sizes = choose_by_strata(of_images, FEW, rng)
            found[name].append(
                combine_chosen(estimate, hits[places], of_images[places], sizes, of_images, count)
            )
        for name, size in {RANDOM_FEW: FEW, RANDOM_MANY: MANY}.items():
            places = rng.choice(count, size, replace=False)
            found[name].append(combine(label_free, hits[places], plain[places], plain, count))
        found[ALONE].append(ValueWithInterval(hits[places].mean(), (np.nan, np.nan)))
    records, truth = {}, hits.mean()
    for name, guesses in found.items():
        values, low, high = np.array([(each.value, *each.interval) for each in guesses]).T
        records[name] = {
            "squared_error": float(np.mean((values - truth) ** 2)),
            "bias": float(values.mean() - truth),
            "coverage": float(np.mean((low <= truth) & (truth <= high))) if name != ALONE else np.nan,
            "width": float(np.mean(high - low)),
        }
    return records


def _drawn(images: Labelled, count: int, rng: np.random.Generator) -> Labelled:
    """With replacement, so that days vary as much as new images would."""
    return images.take(rng.integers(len(images.labels), size=count))


def _mixed(clean: Labelled, shifted: Labelled, share: float, rng: np.random.Generator) -> Labelled:
    count = round(share * IMAGES_IN_A_DAY)
    parts = _drawn(clean, IMAGES_IN_A_DAY - count, rng), _drawn(shifted, count, rng)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts).take(rng.permutation(IMAGES_IN_A_DAY))


def _corrupted(fit: Fit, rng: np.random.Generator) -> Iterator[tuple[str, Labelled]]:
    """Yields the fresh images with noise and with blur, each just strong enough to cost `DROP`."""
    images, labels = to_float(fit.fresh_images[:_MOST_CORRUPTED]), fit.fresh.labels[:_MOST_CORRUPTED]
    noise, side = rng.standard_normal(images.shape, np.float32), images.shape[1]
    corruptions: dict[str, Callable[[float], Images]] = {
        "noise": lambda strength: np.clip(images + strength * noise, 0, 1),
        "blur": lambda strength: gaussian_filter(images, np.array([0, 1, 1, 0]) * strength * side / 6),
    }
    for name, corrupt in corruptions.items():
        weak, strong = 0.0, 1.0
        for _ in range(_BISECTIONS):
            predicted = fit.generated.model.outputs(
                corrupt(middle := (weak + strong) / 2), name
            ).logits.argmax(1)
            is_enough = np.mean(predicted == labels) <= fit.fresh.hits.mean() - DROP
            weak, strong = (weak, middle) if is_enough else (middle, strong)
        yield name, Labelled(outputs_of(fit.generated.models, corrupt(strong), name), labels)
