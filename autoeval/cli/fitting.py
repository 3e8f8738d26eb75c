"""Runs the commands `demo`, `train` and `fit`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import autoeval
from autoeval.cli.models import model_file, named_model, read_parts
from autoeval.cli.running import check_output, typed_command
from autoeval.core.cluster import from_first
from autoeval.core.errors import InputError
from autoeval.core.storage import check_container
from autoeval.core.tables import print_table
from autoeval.evaluator.results import with_interval
from autoeval.evaluator.state import EvaluatorState
from autoeval.evaluator.storage import write_state
from autoeval.metaset.store import ScratchFolder


def run_demo_command(out: Path) -> None:
    from autoeval.cli import demo  # loads matplotlib and scikit-learn

    print("Training LeNet-5 on handwritten digits, then learning from shifted copies of others.", flush=True)
    comparison = demo.run_demo(out)
    assert comparison.evaluator is not None
    print(f"\nAccuracy on clean digits: {comparison.evaluator.seed_accuracy:.1%}.")
    print("Estimates, made without labels, for four shifts that the sample sets never had:")
    print_table([[*row[: len(comparison.truth) + 2], row[-1]] for row in comparison._rows(targets=True)])
    print("RMSE is in points. The two regressions are the paper's methods, and the report has the rest.")
    print("The default, in the row autoeval:")
    for name, result in comparison.estimates.items():
        print(f"  {name}: {with_interval(result)}; true {comparison.truth[name]:.1%}")
    print(f"Saved {demo.REPORT}, {demo.SHEET}, {demo.SCATTER} and {demo.EVALUATOR} in {out}.")


def run_train(
    data: Path,
    labels: Path | None,
    out: Path,
    pretrained: str | None,
    parts: Path | None,
    settings: dict[str, Any],
) -> None:
    """Trains and saves a model. `settings` are further arguments of `train`."""
    named = (Path(name) for name in (pretrained, settings["recipe"]) if name)
    check_output("--out", out, data, labels, parts, *named)
    check_container(out, "model")
    settings = settings | {"recipe": read_parts(parts).recipe(settings["recipe"])}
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
    model: str,
    labelled: Path,
    labels: Path | None,
    out: Path,
    metaset: Path | None,
    settings: dict[str, Any],
    other_inputs: list[Path | str | None],
) -> None:
    """Fits and saves an evaluator. `settings` are further arguments of `fit`."""
    files = [*other_inputs, *(settings[name] for name in ("train", "groups", "train_groups", "masks"))]
    check_output("--out", out, model_file(model), labelled, labels, *(Path(file) for file in files if file))
    check_container(out, "evaluator")
    if metaset and out.resolve() in (metaset.resolve(), *metaset.resolve().parents):
        raise InputError("--out and --metaset need different names: one is a file, the other a folder.")
    folder = metaset or ScratchFolder(out.with_name(f"{out.name}.metaset"))
    state = autoeval.fit(named_model(model), labelled, labels, metaset=folder, **settings)._state
    # The other processes wait for the file, since JAX aborts a job whose processes end far apart.
    from_first(partial(_save_and_show, state, out))


def _save_and_show(state: EvaluatorState, out: Path) -> None:
    write_state(replace(state, record=replace(state.record, command=typed_command())), out)
    _show_fit(state)
    print(f"Estimates come from {state.record.method}. Saved {out}.")


def _show_fit(state: EvaluatorState) -> None:
    metric, record, sets = state.task.metric, state.record, state.metaset.accuracy
    title, lowest, highest = metric.heading, np.fmin.reduce(sets), np.fmax.reduce(sets)
    if None not in state.learned:
        clean = {label: learned.seed_value for label, learned in state.learned.items()}
        rows = [
            [name, *map(metric.shown, (clean.get(label, np.nan), lowest[label], highest[label]))]
            for label, name in enumerate(state.task.label_names(state.model))
        ]
        print(
            f"{title} on the {record.seed_images:,} annotated images, and on the {len(sets):,} sample sets:"
        )
        print_table([["Label", "Annotated images", "Lowest set", "Highest set"], *rows])
    else:
        weighted = ", with equal classes" if record.recipe.get("balanced") else ""
        clean_value = metric.shown(record.seed_accuracy)
        print(f"{title} on the {record.seed_images:,} labelled images{weighted}: {clean_value}.")
        print(f"{title} on the {len(sets):,} sample sets: {metric.shown_range((lowest, highest))}.")
    errors = [[method, metric.in_a_table(error)] for method, error in record.validation_rmse.items()]
    print_table([["Method", f"Validation RMSE{', points' * metric.percent}"], *errors])
