"""Files that a release stored give the figures that they gave then. The fixtures are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import autoeval
from tests.fixtures import cases

FOLDER = Path(__file__).parent / "fixtures" / "17a4833"
FIGURES = json.loads((FOLDER / "figures.json").read_text())

# Processors round differently. That can move one of a target's 297 images across a threshold.
ONE_IMAGE = 1.1 / len(cases.TARGET)


def assert_close(found, expected, tolerance, where="figures"):
    if isinstance(expected, dict):
        assert sorted(found) == sorted(expected), where
        for name, value in expected.items():
            assert_close(found[name], value, tolerance, f"{where}/{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for place, value in enumerate(expected):
            assert_close(found[place], value, tolerance, f"{where}/{place}")
    else:
        assert found == pytest.approx(expected, abs=tolerance, nan_ok=True), where


@pytest.mark.parametrize("name", FIGURES["models"])
def test_a_model_gives_its_outputs(name):
    found = cases.model_figures(autoeval.load_model(FOLDER / f"{name}.model"))
    assert_close(found, FIGURES["models"][name], 1e-4)


@pytest.mark.parametrize("name", FIGURES["evaluators"])
def test_an_evaluator_gives_its_estimates_also_when_it_is_saved_again(name, tmp_path):
    autoeval.load(FOLDER / f"{name}.autoeval", **cases.LOAD_ARGUMENTS[name]).save(tmp_path / "again")
    evaluator = autoeval.load(tmp_path / "again", **cases.LOAD_ARGUMENTS[name])
    assert_close(cases.evaluator_figures(name, evaluator), FIGURES["evaluators"][name], ONE_IMAGE)


@pytest.mark.parametrize("name", FIGURES["metasets"])
def test_a_metaset_opens_whole_and_serves_an_estimator(name):
    stored = autoeval.load_metaset(FOLDER / f"{name}.sets")
    found = {"table": cases.table_figures(stored.table), "errors": stored.validation_rmse([cases.NEARBY])}
    assert_close(found, FIGURES["metasets"][name], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES["metasets"])
def test_a_fit_makes_a_metasets_missing_sets_as_they_were(name, tmp_path, few_ops_to_calibrate):
    folder = shutil.copytree(FOLDER / f"{name}.sets", tmp_path / "sets")
    next(folder.glob("sets_1_to_*")).unlink()
    data, settings = cases.fit_arguments(name, None)
    autoeval.fit(*data, **settings, metaset=folder)
    found, expected = (autoeval.load_metaset(each).table for each in (folder, FOLDER / f"{name}.sets"))
    np.testing.assert_allclose(found.accuracy, expected.accuracy, atol=1e-6)
    for column, values in expected.columns.items():
        np.testing.assert_allclose(found.columns[column], values, rtol=1e-3, atol=1e-3, err_msg=column)


def test_a_recipe_file_gives_its_recipe():
    stored = json.loads((FOLDER / "recipe.json").read_text())
    assert autoeval.Recipe.from_dict(stored, ops=[cases.SOLARISE]) == cases.OWN_RECIPE
    assert cases.OWN_RECIPE.to_dict() == stored


@pytest.mark.parametrize("name", FIGURES["drawn"])
def test_a_recipe_draws_the_same_sets(name):
    found = cases.drawn_figures(cases.OWN_RECIPE if name == "own" else autoeval.Recipe.named(name, version=1))
    assert_close(found, FIGURES["drawn"][name], 1e-4)
