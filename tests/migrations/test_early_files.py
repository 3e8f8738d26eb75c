"""Files from before the first release, whose signals and default estimator have version 1."""

import json
from pathlib import Path

import numpy as np
import pytest

import autoeval
from tests.fixtures import cases


@pytest.fixture
def folder():
    return Path(__file__).parents[1] / "fixtures" / "0.1.0"


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_an_evaluator_and_its_model_give_the_same_estimates(folder, expected):
    model = autoeval.load_model(folder / "model")
    autoeval.load(folder / "evaluator", model=model, second_model=model)
    result = autoeval.load(folder / "evaluator", second_model=model).estimate(folder / "target.npz")
    assert result.by_method == pytest.approx(expected["by_method"], abs=1e-3)
    assert result.method == expected["method"]
    assert result.interval == pytest.approx(expected["interval"], abs=1e-3)


def test_a_segmenters_evaluator_gives_the_same_estimates(folder):
    expected = json.loads((folder / "segmenter.json").read_text())
    evaluator = autoeval.load(folder / "segmenter", model=lambda images: 12 * (images[..., 0] - 0.5))
    result = evaluator.estimate(np.load(folder / "target.npz")["images"][:12] // 4 * 3)
    assert result.by_method == pytest.approx(expected["by_method"], abs=1e-3)
    assert result.interval_by_label["ink"] == pytest.approx(expected["interval"], abs=1e-3)
    assert [each.dice for each in result.ranking] == pytest.approx(expected["ranking"], abs=5e-3)


def test_a_metaset_opens_whole(folder, expected):
    table = autoeval.load_metaset(folder / "metaset").table
    assert table.accuracy.tolist() == expected["accuracies"]
    sums = {name: column.sum(dtype=np.float64) for name, column in table.columns.items()}
    assert sums == pytest.approx(expected["column_sums"])


@pytest.mark.slow
def test_a_metasets_sets_are_made_again_as_they_were(folder, expected):
    settings = {
        "sets": 4,
        "set_size": 20,
        "recipe": autoeval.Recipe.named("paper", version=1),
        "only": ["linear"],
    }
    table = autoeval.make_metaset(folder / "model", *cases.SEED_SET, **settings).table
    assert table.accuracy[4:].tolist() == expected["accuracies"][-4:]
