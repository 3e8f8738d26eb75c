import json
import math
from dataclasses import replace

import numpy as np
import pytest

from experiments.benchmark import command, runs
from experiments.benchmark.domains import read_domains, split_svhn
from experiments.benchmark.summary import errors_of
from experiments.common import Preset
from experiments.workspace import Workspace


@pytest.mark.slow
def test_the_benchmark_runs_on_the_domains_that_are_there(small_data, light_recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(command.SIZES, Preset.QUICK, command.Sizes((0,), 10, 0, 0, 48, 50, 0))
    monkeypatch.setattr(runs, "method_seconds", lambda prepared, images: {})
    monkeypatch.setattr(runs, "command_seconds", lambda evaluator, images: 0)
    command.main(small_data, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    (run,), (methods,) = results["runs"], results["summary"].values()
    assert "svhn_test" in results["missing"] and list(run["truth"]) == ["usps_test"]
    for method in ("ensemble", "cott", "mlp", "set network", "ridge"):
        error = abs(run["methods"][method]["estimates"]["usps_test"] - run["truth"]["usps_test"])
        assert methods[method]["rmse"] == pytest.approx(error)
        assert f"| {method} " in (tmp_path / "results.md").read_text("utf-8")


def test_a_record_serves_a_stopped_run_on_the_same_inputs_alone(tmp_path):
    (data := tmp_path / "data").mkdir()
    first = Workspace(tmp_path).for_inputs("sizes", data)
    (data / "photograph.jpg").touch()
    other = Workspace(tmp_path).for_inputs("sizes", data)
    assert first.record("run", lambda: {"value": 1}) == first.record("run", dict) == {"value": 1}
    assert other.record("run", lambda: {"value": 2}) == {"value": 2}
    first.forget_records()
    assert first.record("run", dict) == {}


def test_errors_weigh_collections_equally_and_count_coverage():
    domains = {name: {"collection": name[0], "kept_back": name == "b"} for name in ("a1", "a2", "b")}
    score = {
        "estimates": {"a1": 0.6, "a2": 0.4, "b": 0.8},
        "intervals": {"a1": (0.4, 0.7), "a2": (0.3, 0.45), "b": (0.5, 0.8)},
    }
    figures = errors_of(score, dict.fromkeys(domains, 0.5), domains)
    expected = {"rmse": math.sqrt(0.11 / 3), "rmse_by_collection": math.sqrt(0.05), "rmse_kept_back": 0.3}
    expected |= {"worst_error": 0.3, "coverage": 2 / 3, "width": 0.25}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_there_are_16_domains_and_svhn_splits_by_photograph(real_data):
    domains, missing = read_domains(real_data, kept_back=True)
    if missing:
        pytest.skip(f"the data folder lacks {missing}")
    assert (len(domains), sum(each.kept_back for each in domains.values())) == (16, 4)
    groups = np.load(real_data / "digits" / "svhn_test.npz")["groups"]
    train, seed = split_svhn(real_data, replace(domains["svhn_test"], labels=groups), 0)
    assert set(train.labels).isdisjoint(seed.labels) and len(train.labels) + len(seed.labels) == len(groups)
