"""Files that a release stored give the figures that they gave then. The fixtures are never made again."""

import json
import shutil
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import autoeval
from autoeval.cli import main
from autoeval.metaset.store import ScratchFolder
from autoeval.methods.tuning import Tuning
from tests.fixtures import cases

FIRST, SECOND = (Path(cases.__file__).with_name(name) for name in ("17a4833", "0b495f1"))
FIGURES = {folder: json.loads((folder / "figures.json").read_text()) for folder in (FIRST, SECOND)}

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


def each_of(kind):
    """Runs a test for everything of this kind that any release stored."""
    stored = [
        pytest.param(
            folder, name, expected, id=f"{folder.name} {name}", marks=[pytest.mark.slow] * (name == "dinov2")
        )
        for folder, figures in FIGURES.items()
        for name, expected in figures[kind].items()
    ]
    return pytest.mark.parametrize(("folder", "name", "expected"), stored)


@each_of("models")
def test_a_model_gives_its_outputs(folder, name, expected):
    assert_close(cases.model_figures(autoeval.load_model(folder / f"{name}.model")), expected, 1e-4)


@each_of("evaluators")
def test_an_evaluator_gives_its_estimates_also_when_it_is_saved_again(
    folder, name, expected, tmp_path, request
):
    if name == "torch":
        pytest.importorskip("torch")
    if name == "dinov2":
        request.getfixturevalue("published_encoder")
    autoeval.load(folder / f"{name}.autoeval", **cases.load_arguments(name, folder)).save(tmp_path / "again")
    evaluator = autoeval.load(tmp_path / "again", **cases.load_arguments(name, folder))
    assert_close(cases.evaluator_figures(name, evaluator), expected, ONE_IMAGE)
    if by_class := FIGURES[folder].get("classes", {}).get(name):
        assert_close(cases.class_figures(evaluator), by_class, 10 * ONE_IMAGE)  # A class has a tenth of them.


@pytest.mark.parametrize("name", ["wide", "paper", "custom", "encoder"])
def test_an_evaluator_estimates_named_slices(name):
    evaluator = autoeval.load(SECOND / f"{name}.autoeval", **cases.load_arguments(name, SECOND))
    parts = {name: images for name, (images, _) in cases.TARGETS.items()}
    by = np.repeat(list(parts), len(cases.TARGET))
    for name, part in evaluator.estimate(np.concatenate(list(parts.values())), by=by).slices.items():
        assert part.value == pytest.approx(evaluator.estimate(parts[name]).value, abs=0.01)


def test_a_banks_scatter_is_dropped_since_it_hid_real_drops():
    evaluator = autoeval.load(SECOND / "encoder.autoeval", **cases.load_arguments("encoder", SECOND))
    assert evaluator._state.record.unshifted_deviation == 0


@each_of("metasets")
def test_a_metaset_opens_whole_and_serves_an_estimator(folder, name, expected):
    stored = autoeval.load_metaset(folder / f"{name}.sets")
    found = {"table": cases.table_figures(stored.table), "errors": stored.validation_rmse([cases.NEARBY])}
    assert_close(found, expected, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), [(FIRST, "custom"), (FIRST, "dice"), (SECOND, "encoder")])
def test_a_metasets_sets_are_made_again_as_they_were(release, name):
    data, settings = cases.fit_arguments(name, release)
    found = autoeval.make_metaset(*data, **settings).table
    expected = autoeval.load_metaset(release / f"{name}.sets").table
    np.testing.assert_allclose(found.accuracy, expected.accuracy, atol=1e-6)
    for column, values in expected.columns.items():
        if column == "encoder_signals":  # The probe has changed since.
            continue
        np.testing.assert_allclose(found.columns[column], values, rtol=1e-3, atol=1e-3, err_msg=column)


@pytest.mark.parametrize("stored", ["0.1.0/metaset", "17a4833/custom.sets", "0b495f1/encoder.sets"])
def test_a_metaset_is_not_extended_but_refused_or_moved_aside(
    stored, quick_fit, own_model, seed_set, tmp_path
):
    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    before = contents(folder := shutil.copytree(FIRST.parent / stored, tmp_path / "sets"))
    with pytest.raises(autoeval.InputError, match=r"differs from this run in: release\."):
        quick_fit(own_model, *seed_set, metaset=folder)
    assert contents(folder) == before
    quick_fit(own_model, *seed_set, metaset=ScratchFolder(folder))  # as the command does with OUT.metaset
    assert contents(tmp_path / "sets.earlier1") == before


@pytest.mark.parametrize("name", ["wide", "encoder"])
def test_an_older_evaluator_does_not_move_when_the_defaults_are_retuned(name, monkeypatch):
    """It takes the constants that its file lacks from the defaults, so none of those may act on it."""
    halved = {
        field.name: type(field.default)(field.default / 2)
        for field in fields(Tuning)
        if not isinstance(field.default, tuple)
    }
    monkeypatch.setattr("autoeval.evaluator.storage.Tuning", partial(Tuning, **halved))
    evaluator = autoeval.load(SECOND / f"{name}.autoeval", **cases.load_arguments(name, SECOND))
    assert evaluator.tuning["cluster_share"] == Tuning().cluster_share / 2
    assert_close(cases.evaluator_figures(name, evaluator), FIGURES[SECOND]["evaluators"][name], ONE_IMAGE)


@pytest.mark.parametrize("folder", FIGURES, ids=lambda folder: folder.name)
def test_a_recipe_file_gives_its_recipe(folder):
    stored = json.loads((folder / "recipe.json").read_text())
    assert autoeval.Recipe.from_dict(stored, ops=[cases.SOLARISE]) == cases.OWN_RECIPE
    assert cases.OWN_RECIPE.to_dict() == stored


@each_of("drawn")
def test_a_recipe_draws_the_same_sets(folder, name, expected):
    version = 2 if (folder, name) == (SECOND, "paper") else 1
    recipe = cases.OWN_RECIPE if name == "own" else autoeval.Recipe.named(name, version=version)
    assert_close(cases.drawn_figures(recipe), expected, 1e-4)


def test_a_bank_serves_new_methods():
    assert_close(cases.bank_figures(SECOND / "outputs.bank"), FIGURES[SECOND]["bank"], ONE_IMAGE)


def test_a_history_goes_on_without_estimating_its_days_again(tmp_path, monkeypatch, capsys):
    cases.write_days(tmp_path / "days")
    shutil.copy(SECOND / "history.json", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(autoeval.Evaluator, "estimate")
    line = ["monitor", str(SECOND / "paper.autoeval"), "days", "--history", "history.json", "--json"]
    monkeypatch.setattr(sys, "argv", ["autoeval", *line])
    for _ in range(2):
        with pytest.raises(SystemExit) as ended:
            main()
        assert json.loads(capsys.readouterr().out) == FIGURES[SECOND]["history"]
        assert ended.value.code == 3  # The latest day has an alert.


def test_a_table_from_choose_is_still_taken_as_one(tmp_path):
    header, *rows = (line.split(",") for line in (SECOND / "chosen.csv").read_text().splitlines())
    filled = [f"{image},{cases.TARGET_LABELS[int(image)]},{size}" for image, _, size in rows]
    (tmp_path / "filled.csv").write_text("\n".join([",".join(header), *filled]))
    evaluator = autoeval.load(SECOND / "encoder.autoeval", **cases.load_arguments("encoder", SECOND))
    result = evaluator.estimate(cases.TARGET, labels=tmp_path / "filled.csv")
    assert result.labels == 30 and "labels_incomplete" not in [each.code for each in result.warnings]
    assert result.interval[0] < FIGURES[SECOND]["bank"]["truth"]["moved"] < result.interval[1]
