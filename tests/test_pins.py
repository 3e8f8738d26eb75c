"""Fresh fits give the figures that the latest release's fits gave. Only a change of method may move them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import autoeval
from tests.fixtures import cases

RELEASE = Path(__file__).parent / "fixtures" / "0b495f1"
FIGURES = json.loads((RELEASE / "figures.json").read_text())["evaluators"]

ONE_IMAGE = 1.1 / len(cases.TARGET)
# Training magnifies rounding. With other compiler options, the same code moves these by up to 2.4 points.
TRAINED, AFTER_TRAINING = ("mlp", "companion_agreement"), 0.03
# These methods have changed since, as the changelog says.
CHANGED = ("ensemble", "encoder_agreement")


@cache
def fresh_fit(name):
    data, settings = cases.fit_arguments(name, RELEASE)
    # That release trained the network for the most steps, however few the sets were.
    return autoeval.fit(*data, **settings, tuning={"mlp_most_epochs": 10**6})


@pytest.mark.parametrize(
    "name", ["encoder", *(pytest.param(name, marks=pytest.mark.slow) for name in ("wide", "dice", "dinov2"))]
)
@pytest.mark.optimised
def test_a_fresh_fit_gives_the_released_figures(name, request):
    if name == "dinov2":
        request.getfixturevalue("published_encoder")
    found, pinned = cases.evaluator_figures(name, fresh_fit(name)), FIGURES[name]
    assert found["settings"] == pinned["settings"] and found["warnings"] == pinned["warnings"]
    assert found["table"]["accuracy"] == [
        pytest.approx(each, nan_ok=True) for each in pinned["table"]["accuracy"]
    ]
    estimate, expected = found["estimate"], pinned["estimate"]
    assert estimate["method"] == expected["method"]
    assert estimate["by_method"].keys() == expected["by_method"].keys()
    if estimate["method"] not in CHANGED:
        assert estimate["interval"] == pytest.approx(expected["interval"], abs=AFTER_TRAINING)
    assert {method: value for method, value in estimate["by_method"].items() if method not in CHANGED} == {
        method: pytest.approx(value, abs=AFTER_TRAINING if method in TRAINED else ONE_IMAGE)
        for method, value in expected["by_method"].items()
        if method not in CHANGED
    }


def test_the_default_estimator_with_an_encoder_is_close_to_the_truth():
    images, labels = cases.IMAGES[1500:], cases.TARGET_LABELS
    half_negative = np.concatenate([images[:150], 255 - images[150:]])
    found = autoeval.compare(
        fresh_fit("encoder"), {"clean": (images, labels), "half": (half_negative, labels)}
    )
    assert found.truth["clean"] - found.truth["half"] > 0.3
    assert found.estimates["half"].method == "ensemble" and found.rmse["ensemble"] < 0.1
