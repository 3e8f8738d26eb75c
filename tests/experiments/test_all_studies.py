"""`python -m experiments`, with a stand-in for the studies' processes."""

import inspect
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from autoeval import InputError
from experiments.__main__ import STUDIES, command_for, main
from experiments.common import Preset
from experiments.render import DATA, read_results

RECORDED = {
    read_results(path).settings["study"]
    for path in Path(__file__).parents[2].glob(f"experiments/results/*/{DATA}")
}


def test_it_has_every_recorded_study():
    assert {study.partition(".")[0] for study in RECORDED} == set(STUDIES)


@pytest.mark.parametrize("study", sorted(RECORDED))
def test_a_study_gets_the_options_that_it_takes_and_needs(study, tmp_path):
    (tmp_path / "photos" / "pacs").mkdir(parents=True)
    command = command_for(study.partition(".")[0], tmp_path, tmp_path, Preset.CPU)
    given = {option.partition("=")[0].removeprefix("--") for option in command[2:]}
    taken = inspect.signature(import_module(f"experiments.{study}").main).parameters
    needed = {name for name, option in taken.items() if option.default is option.empty or name == "preset"}
    assert needed <= given <= set(taken)


def test_it_says_the_cost_goes_on_after_a_failure_and_resumes(tmp_path, monkeypatch, capsys):
    started, failing = [], {"experiments.digits"}

    def run(command, check):
        started.append(command[2])
        return subprocess.CompletedProcess(command, command[2] in failing)

    monkeypatch.setattr(subprocess, "run", run)
    names = ["digits", "bars"]
    main(names, tmp_path, tmp_path, plan=True)
    assert f"about {STUDIES['digits'].minutes + STUDIES['bars'].minutes} minutes" in capsys.readouterr().out
    assert not started
    with pytest.raises(InputError, match="failed, for the causes above: digits"):
        main(names, tmp_path, tmp_path)
    failing.clear()
    main(names, tmp_path, tmp_path)
    assert started == ["experiments.digits", "experiments.bars", "experiments.digits"]
    main(names, tmp_path, tmp_path, Preset.QUICK)
    assert len(started) == 5, "another preset has results of its own"


@pytest.mark.parametrize(
    ("names", "message"), [(["digit"], "no study 'digit'"), (None, "data_scripts --all")]
)
def test_a_wrong_name_or_folder_is_refused_at_once(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        main(names, tmp_path / "data", tmp_path)
