"""Fresh fits give the figures that the latest release's fits gave. Only a change of method may move them."""

import json
from pathlib import Path

import pytest

import autoeval
from tests.fixtures import cases

RELEASE = Path(__file__).parent / "fixtures" / "0b495f1"
FIGURES = json.loads((RELEASE / "figures.json").read_text())["evaluators"]

ONE_IMAGE = 1.1 / len(cases.TARGET)
# Training magnifies rounding. With other compiler options, the same code moves these by up to 2.4 points.
TRAINED, AFTER_TRAINING = ("ensemble", "mlp", "companion_agreement"), 0.03


@pytest.mark.parametrize("name", ["wide", "encoder", "dice", pytest.param("dinov2", marks=pytest.mark.slow)])
def test_a_fresh_fit_gives_the_released_figures(name, request):
    if name == "dinov2":
        request.getfixturevalue("published_encoder")
    data, settings = cases.fit_arguments(name, RELEASE)
    found, pinned = cases.evaluator_figures(name, autoeval.fit(*data, **settings)), FIGURES[name]
    assert found["settings"] == pinned["settings"] and found["warnings"] == pinned["warnings"]
    assert found["table"]["accuracy"] == [
        pytest.approx(each, nan_ok=True) for each in pinned["table"]["accuracy"]
    ]
    estimate, expected = found["estimate"], pinned["estimate"]
    assert estimate["method"] == expected["method"]
    assert estimate["interval"] == pytest.approx(expected["interval"], abs=AFTER_TRAINING)
    assert estimate["by_method"] == {
        method: pytest.approx(value, abs=AFTER_TRAINING if method in TRAINED else ONE_IMAGE)
        for method, value in expected["by_method"].items()
    }
