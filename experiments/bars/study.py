"""Choosing a model, testing it once, and two ways to get an accuracy wrong."""

from dataclasses import asdict, replace
from math import comb
from typing import Any

import numpy as np

import autoeval
from autoeval import Recipe, Step
from experiments.bars.candidates import Trained, train_candidates
from experiments.bars.data import SWAP, Bars, draw_bars, transformed, with_mirrored_copies

SUBJECTS = {"training": 30, "validation": 16, "test": 20, "extra training": 80, "extra validation": 20}
SEED_SUBJECTS, TARGET_SUBJECTS = 200, 100

RULES = {"with the rule": SWAP, "without it": "keep"}

# None of these turns a bar.
_OPS = (
    "elastic",
    "scale",
    "binarise",
    "shading",
    "gamma",
    "fade",
    "occlusion",
    "blur",
    "resolution",
    "noise",
    "speckle",
)

Record = dict[str, Any]


def select_and_test(seed: int) -> tuple[Trained, Record]:
    training, validation, test, *extra = (draw_bars(name, count, seed) for name, count in SUBJECTS.items())
    training = with_mirrored_copies(training)
    candidates = train_candidates(training, validation, (extra[0], extra[1]), seed)
    chosen = min(candidates, key=lambda name: float(candidates[name].curve.min()))
    tests = {
        "As they are": test,
        "Turned, old labels": transformed(test, "quarter_turn", "keep"),
        "Turned, label rule": transformed(test, "quarter_turn", SWAP),
    }
    return candidates[chosen], {
        "seed": seed,
        "training_images": len(training.labels),
        "candidates": {
            name: {"parameters": each.parameters, "epoch": each.epoch, "curve": each.curve.tolist()}
            | {"validation": _scored(each, validation)}
            for name, each in candidates.items()
        },
        "selected": chosen,
        "test": {name: _scored(candidates[chosen], bars) for name, bars in tests.items()},
    }


def leak_by_image(subjects: int, views: int, training: int, draws: int) -> Record:
    """How many subjects land on both sides when `training` of all their images are picked at random."""
    total, groups = subjects * views, np.repeat(np.arange(subjects), views)
    on_one_side = (comb(training, views) + comb(total - training, views)) / comb(total, views)
    picked = np.random.default_rng(0).random((draws, total)).argsort(axis=1) < training
    counts = picked.reshape(draws, subjects, views).sum(axis=2)
    shares, blank = (training, 0, total - training), np.zeros((total, 6, 6))
    sound = autoeval.split(blank, groups=groups, shares=shares, duplicates=False)
    return {
        "subjects": subjects,
        "views": views,
        "sides": [len(sound.training), len(sound.test)],
        "draws": draws,
        "computed": subjects * (1 - on_one_side),
        "simulated": float(np.sum((counts > 0) & (counts < views), axis=1).mean()),
        "by_subject": len(np.intersect1d(groups[sound.training], groups[sound.test])),
    }


def estimate_with_and_without_rule(model: Trained, seed: int, sets: int, set_size: int) -> Record:
    """Compares estimates with and without the label rule, on new subjects and not on the test set."""
    labelled, target = draw_bars("seed set", SEED_SUBJECTS, seed), draw_bars("target", TARGET_SUBJECTS, seed)
    targets = {
        "Clean": target,
        "Turned": transformed(target, "quarter_turn", SWAP),
        **{f"Noise of {noise}": draw_bars("target", TARGET_SUBJECTS, seed, noise) for noise in (0.3, 0.6)},
    }
    record: Record = {"truth": {name: _scored(model, bars)["accuracy"] for name, bars in targets.items()}}
    for name, rule in RULES.items():
        evaluator = autoeval.fit(
            model,
            *labelled[:2],
            groups=labelled.groups,
            recipe=recipe_for(rule),
            sets=sets,
            set_size=set_size,
            seed=seed,
        )
        found = {key: evaluator.estimate(bars.images, groups=bars.groups) for key, bars in targets.items()}
        record[name] = {
            "estimates": {
                key: {"value": each.value, "interval": each.interval} for key, each in found.items()
            },
            "validation_rmse": evaluator.validation_rmse[evaluator.method],
            "flags": [each.message for each in evaluator.warnings if each.code == "label_rule"],
        }
    return record


def recipe_for(rule: object) -> Recipe:
    """Half of the sets are turned. With twelve families, the recipe calibrates its own interval."""
    steps = [replace(each, family=None) for each in Recipe.named("wide").steps if each.op in _OPS]
    turn = Step("quarter_turn", 1, 1, probability=0.5)
    return Recipe("bars", [turn, *steps], validation_images=0.4, rules={"quarter_turn": rule})


def _scored(model: Trained, bars: Bars) -> Record:
    return asdict(autoeval.score(np.asarray(model(bars.images)), bars.labels, groups=bars.groups))  # type: ignore[arg-type]
