from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import autoeval
from autoeval import InputError, Step
from autoeval.analysis import rank as ranking
from autoeval.evaluator import opinions as shared_work
from autoeval.evaluator.fit import FitRequest, request_for
from autoeval.shifts.recipe import PHOTO
from tests.helpers import PAPER_TASK

STEPS = [Step("rotation", -60, 60, probability=0.15, spread=0.3, family=str(index)) for index in range(12)]
UNUSED = autoeval.Estimator("unused", lambda columns, state: columns["mean"][:, 0], requires=["mean"])
SETTINGS = {"recipe": replace(PHOTO, steps=STEPS), "sets": 80, "set_size": 96}


@pytest.mark.slow
def test_values_are_those_of_separate_fits_and_the_encoder_runs_once(
    own_model, seed_set, held_out, brief_fits
):
    encoded = Counter()

    def encoder(images):
        encoded[phase] += len(images)
        return np.asarray(images).reshape(len(images), -1)

    models = {
        "half blind": lambda images: own_model(images * (np.arange(12) < 6)[:, None]),
        "whole": own_model,
    }
    phase = "rank"
    best, worst = autoeval.rank(
        models,
        *seed_set,
        held_out[0],
        encoder=encoder,
        class_prior="estimate",
        estimators=[UNUSED],
        **SETTINGS,
    )
    phase = "fit"
    alone = autoeval.fit(
        own_model, *seed_set, encoder=encoder, method="encoder_agreement", task=PAPER_TASK, **SETTINGS
    ).estimate(held_out[0])

    assert (best.name, worst.name) == ("whole", "half blind") and best.seed_accuracy > worst.seed_accuracy
    assert (best.value, *best.interval) == pytest.approx((alone.value, *alone.interval), abs=5e-3)
    assert encoded["rank"] < 1.1 * encoded["fit"]


@pytest.mark.parametrize(("good", "expected"), [("abc", "encoder_agreement"), ("ac", "ensemble")])
def test_all_models_get_the_default_if_the_probe_is_too_weak_for_one(
    own_model, seed_set, good, expected, monkeypatch
):
    def generate(request, sources, shared):
        return SimpleNamespace(method=request.choice.for_models(["encoder"]).method, clean=request.asked.seed)

    requests = {
        name: ranking.requests_for({name: own_model}, *seed_set, seed=ord(name))[name] for name in "abc"
    }
    monkeypatch.setattr(FitRequest, "read", lambda request: None)
    monkeypatch.setattr(FitRequest, "generate", generate)
    monkeypatch.setattr(ranking, "probe_suffices", lambda seed: chr(seed) in good)
    for step in ("learn", "Evaluator"):
        monkeypatch.setattr(ranking, step, lambda generated: generated)
    assert [each.method for each in ranking.fit_all(requests, None).values()] == [expected] * 3


def test_a_companion_is_trained_once_for_the_same_labels(monkeypatch, own_model, seed_set):
    monkeypatch.setattr(shared_work, "train_companion", lambda *_: object())
    shared = shared_work.SharedWork()
    first, same, other = (
        shared.companion_training(request_for(own_model, seed_set[0], labels).read().seed_set)(None, 10, 1)
        for labels in (seed_set[1], seed_set[1].copy(), 9 - seed_set[1])
    )
    assert first is same and first is not other


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {}}, "dict from names to models"),
        ({"models": {"fine": np.square, "broken": 3}}, "broken: The model must be callable"),
        ({"target": "nowhere"}, "nowhere"),
        ({"metaset": "sets"}, "stores no meta-sets"),
    ],
)
def test_bad_input_is_refused_before_any_fit(own_model, seed_set, change, message, monkeypatch):
    monkeypatch.delattr("autoeval.analysis.rank.fit_all")
    usual = {
        "models": {"own": own_model},
        "images": seed_set[0],
        "labels": seed_set[1],
        "target": seed_set[0],
    }
    with pytest.raises(InputError, match=message):
        autoeval.rank(**usual | change)
