import json
from dataclasses import fields

import pytest

from experiments.common import PAPER_RECIPE, Preset
from experiments.replication import command, runs
from experiments.replication.setups import OURS, Setup, digit_setups, natural_setups
from experiments.settings import Name


@pytest.mark.parametrize("setups", [digit_setups(40, 50), natural_setups(PAPER_RECIPE, 40, 50)])
def test_a_set_up_changes_at_most_one_thing(setups):
    for name, setup in setups.items():
        changed = [
            each for each in fields(Setup) if getattr(setup, each.name) != getattr(setups[OURS], each.name)
        ]
        assert len(changed) <= 1 or name.startswith("Theirs"), name


@pytest.mark.slow
def test_the_study_reports_both_networks_and_a_users_parts(small_data, tmp_path, monkeypatch):
    (parts := tmp_path / "ideas.py").write_text(
        "import autoeval\ntop = autoeval.Representation('top', lambda o, _: o.logits.max(1), reduce='mean')"
    )
    monkeypatch.setitem(command.SIZES, Preset.QUICK, runs.Sizes((0,), (10, 1), (16, 50), (4, 4), 48))
    monkeypatch.setattr(runs, "digit_setups", lambda *sizes: {OURS: digit_setups(*sizes)["Ops: none"]})
    command.main(small_data, tmp_path, setting=[Name.DIGITS], parts=parts)
    (run,) = json.loads((tmp_path / "results.json").read_text())["digits"]
    row = next(line for line in (tmp_path / "results.md").read_text("utf-8").splitlines() if "| Ours" in line)
    for method in ("mlp", "authors_mlp", "linear_top"):
        assert f"{100 * abs(run['methods'][method]['USPS'] - run['truth']['USPS']):.2f}" in row
