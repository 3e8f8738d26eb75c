"""Files from before the first release, whose signals and default estimator have version 1."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import autoeval
from tests.helpers import generate

RELEASES = ["0.1.0"]


@pytest.fixture(params=RELEASES)
def folder(request):
    return Path(__file__).with_name("fixtures") / request.param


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


def test_a_fit_goes_on_from_a_metaset(folder, expected, tmp_path):
    digits, stored = load_digits(), shutil.copytree(folder / "metaset", tmp_path / "metaset")
    images = np.pad((digits.images * 255 / 16).astype(np.uint8), ((0, 0), (2, 2), (2, 2)))
    given = autoeval.load_model(folder / "model"), images[1000:1500], digits.target[1000:1500]
    generated = generate(*given, sets=4, set_size=20, recipe="paper", metaset=stored)
    assert generated.resumed and generated.table.accuracy[4:].tolist() == expected["accuracies"][-4:]
