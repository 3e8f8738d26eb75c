"""The work of `demo`, `train` and `fit`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import autoeval
from autoeval.audit.comparison import comparison_rows
from autoeval.cli.models import ModelChoice
from autoeval.cli.options import parse_classes, parse_label_names
from autoeval.cli.running import check_output, typed_command
from autoeval.core.cluster import join_cluster
from autoeval.core.errors import InputError
from autoeval.core.text_tables import points, print_table
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.fitting import fit_on
from autoeval.evaluator.preparation import Prepared, prepare
from autoeval.evaluator.result import shown, with_interval
from autoeval.models.segmenter import Segmenter
from autoeval.representations.masks import CleanMasks
from autoeval.tasks.request import Request
from autoeval.tasks.segmentation.seed_set import is_for_a_segmenter


def run_demo_command(out: Path) -> None:
    from autoeval.cli import demo  # loads matplotlib and scikit-learn

    print("Training LeNet-5 on handwritten digits, then learning from shifted copies of others.", flush=True)
    comparison = demo.run_demo(out)
    print(f"\nAccuracy on clean digits: {comparison.evaluator.seed_accuracy:.1%}.")
    print("Estimates, made without labels, for four shifts that the sample sets never had:")
    print_table(comparison_rows(comparison))
    print(f"RMSE is in points. The default is {comparison.evaluator.method}:")
    for name, result in comparison.estimates.items():
        print(f"  {name}: {with_interval(result)}; true {comparison.truth[name]:.1%}")
    print(f"Saved {demo.REPORT}, {demo.SHEET}, {demo.SCATTER} and {demo.EVALUATOR} in {out}.")


def run_train(
    data: Path, labels: Path | None, out: Path, pretrained: str | None, settings: dict[str, Any]
) -> None:
    """`settings` are further arguments of `train`."""
    named = (Path(each) for each in (pretrained, settings["recipe"]) if each)
    check_output("--out", out, data, labels, *named)
    model = autoeval.train(data, labels, pretrained=pretrained, **settings)
    autoeval.save_model(model, out)
    if record := model.augmentation:
        steps = [
            [s["op"], s["family"], f"{s['probability']:g}", _rule_text(s["rule"])] for s in record["steps"]
        ]
        print(f"Shifted half of the images by {record['recipe']['name']}, with ops {record['order']}:")
        print_table([["Op", "Family", "Probability", "Labels"], *steps])
    print(f"Trained {type(model).__name__} for {len(model.classes)} classes. Saved {out}.")


def _rule_text(rule: str | dict[str, str]) -> str:
    return rule if isinstance(rule, str) else ", ".join(f"{old} to {new}" for old, new in rule.items())


def run_fit(
    model: ModelChoice,
    labelled: Path,
    labels: Path | None,
    out: Path,
    metaset: Path | None,
    settings: dict[str, Any],
) -> None:
    """`settings` are further arguments of `fit`."""
    join_cluster()
    files = (settings[name] for name in ("train", "groups", "train_groups", "masks", "recipe"))
    check_output("--out", out, model.file, labelled, labels, *(Path(each) for each in files if each))
    if metaset and out.resolve() in (metaset.resolve(), *metaset.resolve().parents):
        raise InputError("--out and --metaset need different names: one is a file, the other a folder.")
    folder = metaset or out.with_name(f"{out.name}.metaset")
    request = Request(
        model.open(), labelled, labels, metaset=folder, replace_metaset=metaset is None, **settings
    )
    read_classes = partial(parse_label_names, "--classes") if is_for_a_segmenter(request) else parse_classes
    prepared = prepare(replace(request, classes=read_classes(request.classes)))
    if jax.process_index() > 0:
        return
    evaluator = fit_on(prepared, typed_command())
    evaluator.save(out)
    (_show_dice if evaluator.metric == "dice" else _show_accuracy)(evaluator, prepared)
    print(f"Estimates come from {evaluator.method}. Saved {out}.")


def _show_dice(evaluator: Evaluator, prepared: Prepared) -> None:
    segmenter, clean, sets = prepared.classifier, prepared.clean, evaluator.metaset.accuracy
    assert isinstance(segmenter, Segmenter) and isinstance(clean, CleanMasks)
    lowest, highest = np.fmin.reduce(sets), np.fmax.reduce(sets)
    rows = [
        [label, *(shown(value, "dice") for value in values)]
        for label, *values in zip(segmenter.scored, clean.dice, lowest, highest, strict=True)
    ]
    print(f"Dice on the {len(clean.labels):,} annotated images, and on the {len(sets):,} sample sets:")
    print_table([["Label", "Annotated images", "Lowest set", "Highest set"], *rows])
    errors = [[method, shown(error, "dice")] for method, error in evaluator.validation_rmse.items()]
    print_table([["Method", "Validation RMSE"], *errors])


def _show_accuracy(evaluator: Evaluator, prepared: Prepared) -> None:
    accuracy = evaluator.metaset.accuracy
    count = len(prepared.sampler.source.labels)
    weighted = ", with equal classes" if prepared.sampler.recipe.balanced else ""
    print(f"Accuracy on the {count:,} labelled images{weighted}: {evaluator.seed_accuracy:.1%}.")
    print(f"Accuracy on the {len(accuracy):,} sample sets: {accuracy.min():.1%} to {accuracy.max():.1%}.")
    errors = [[method, points(error)] for method, error in evaluator.validation_rmse.items()]
    print_table([["Method", "Validation RMSE, points"], *errors])
