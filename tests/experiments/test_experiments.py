import json
import statistics

import numpy as np
import pytest

import autoeval
from autoeval.metaset.summarise import FusedRowMaker
from experiments import digit_choices, digits, few_labels, score_cost
from experiments.common import PAPER_RECIPE, Preset

pytestmark = pytest.mark.slow


def written(out):
    return json.loads((out / "results.json").read_text()), (out / "results.md").read_text("utf-8")


def test_digits_reports_every_seed_and_an_added_representation(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(digits.SIZES, Preset.QUICK, digits.Sizes(10, 40, 50, (0, 1)))
    top = autoeval.Representation("top", lambda outputs, state: outputs.logits.max(axis=1), reduce="mean")
    digits.run_digits(small_data, tmp_path, representations=[top])
    results, page = written(tmp_path)
    assert (results["missing"], results["images"]) == (["SVHN"], {"USPS": 297})
    assert autoeval.Recipe.from_dict(results["recipe"]) == autoeval.Recipe.named("paper", version=1)
    errors = [
        abs(run["methods"]["mlp"]["estimates"]["USPS"] - run["truth"]["USPS"]) for run in results["runs"]
    ]
    assert results["mean"]["methods"]["mlp"]["rmse"] == pytest.approx(statistics.mean(errors))
    assert results["std"]["methods"]["mlp"]["rmse"] == pytest.approx(statistics.stdev(errors))
    assert f"{100 * statistics.mean(errors):.2f} ± {100 * statistics.stdev(errors):.2f}" in page
    for expected in ("Not in the data folder: SVHN", "scikit-learn ships", "## Seed 1", "| linear_top"):
        assert expected in page
    assert {"fd_accuracy.png", "sample_sets.png"} < {path.name for path in tmp_path.iterdir()}


def test_digits_runs_without_any_target_and_again_from_what_it_stored(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(digits.SIZES, Preset.QUICK, digits.Sizes(10, 40, 50, (0,)))
    monkeypatch.setattr(digits, "read_targets", lambda data: ({}, ["SVHN", "USPS"]))
    digits.run_digits(small_data, tmp_path)
    first = written(tmp_path)[0]
    network = first["mean"]["methods"]["mlp"]
    assert network["rmse"] is None and network["validation_rmse"] > 0

    monkeypatch.setattr(autoeval, "train", None)
    monkeypatch.delattr(FusedRowMaker, "_program")
    digits.run_digits(small_data, tmp_path)
    assert written(tmp_path)[0]["runs"] == [first["runs"][0] | {"seconds": None}]


def test_a_folder_without_mnist_says_how_to_build_it(tmp_path):
    with pytest.raises(autoeval.InputError, match=r"MNIST is missing.*data_scripts"):
        digits.run_digits(tmp_path, tmp_path)


def test_the_choices_study_repeats_the_default_under_its_own_name(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(digit_choices.SIZES, Preset.QUICK, (10, 40, 50))
    monkeypatch.setattr(digit_choices, "RECIPES", {"default": PAPER_RECIPE})
    monkeypatch.setattr(digit_choices, "_LAYERS", {"after the ReLU": digit_choices._LAYERS["after the ReLU"]})
    monkeypatch.setattr(digit_choices, "_WEIGHT_DECAYS", (0.3,))
    digit_choices.main(small_data, tmp_path)
    results, _ = written(tmp_path)
    features, default = results["features"], results["recipes"]["default"]
    assert features["after the ReLU at unit length"]["rho"] == pytest.approx(default["rho"], abs=1e-3)
    assert features["after the ReLU"]["rho"] != pytest.approx(default["rho"], abs=1e-3)


def test_few_labels_reports_each_interval(small_data, light_recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(few_labels._SIZES, Preset.QUICK, ((0,), 10, 48, 50, 20))
    few_labels.main(small_data, tmp_path)
    results, page = written(tmp_path)
    for method in (few_labels.OURS, few_labels.EXACT):
        records = [each for each in results["records"] if each["method"] == method]
        assert [each["labels"] for each in records] == [20, 50, 200]
        assert records[0]["width"] > records[1]["width"] > records[2]["width"] > 0
        assert np.mean([each["coverage"] for each in records]) > 0.8
    assert "| usps_test " in page


def test_the_score_cost_reports_its_time(tmp_path, monkeypatch):
    monkeypatch.setitem(score_cost.SIZES, Preset.QUICK, (50, 60, 70))
    score_cost.main(tmp_path)
    results, page = written(tmp_path)
    assert f"60 classes and 70 features took {results['seconds']:.1f} s" in page
