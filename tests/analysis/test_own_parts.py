"""One fit with a user's parts, through the bank, the stored evaluator and the commands."""

import json
import shlex
import sys

import numpy as np
import pytest

import autoeval
from autoeval import InputError
from autoeval.cli import main
from autoeval.cli.models import read_parts

pytestmark = pytest.mark.slow

PARTS = """
import dataclasses, jax, autoeval
from sklearn.ensemble import ExtraTreesRegressor

def gap(outputs, state):
    top = jax.lax.top_k(jax.nn.softmax(outputs.logits), 2)[0]
    return top[:, 0] - top[:, 1]

print("This must not reach the JSON.")
margin = autoeval.Representation("margin", gap, cap=64, by_image=True, joins_default=True)
forest = autoeval.Estimator.from_sklearn("forest", ExtraTreesRegressor(10), ["margin", "atc"])
dim = autoeval.Op("dim", lambda image, share, key: image * share)
_steps = [(dim, 0, 1), ("rotation", -60, 60)] * 6
_steps = [autoeval.Step(*each, probability=0.2, spread=0.3, family=str(n)) for n, each in enumerate(_steps)]
mine = autoeval.Recipe("mine", _steps, choose=2, validation_images=0.4, imbalanced=0.3, shifts=40)
"""
OWN = ["linear_margin", "forest", "ensemble+margin"]
SIZES = {"sets": 120, "set_size": 100}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, lenet, seed_set, held_out):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "ideas.py").write_text(PARTS)
    autoeval.save_model(lenet, folder / "lenet")
    moved = np.roll(held_out[0], 1, axis=2), held_out[1]
    for name, (images, labels) in {"seed": seed_set, "clean": held_out, "moved_1": moved}.items():
        np.savez(folder / f"{name}.npz", images=images, labels=labels)
    return folder


@pytest.fixture
def command(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["autoeval", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


def test_the_commands_and_a_bank_give_the_same_results_for_own_parts(command, folder, lenet, seed_set):
    fit = "fit --model lenet --labelled seed.npz --out e --recipe mine --sets 120 --set-size 100"
    assert "Estimates come from forest" in command(f"{fit} --method forest --parts ideas.py")
    assert "--parts FILE.py" in command("estimate e clean.npz")
    (estimate,) = json.loads(command("estimate e clean.npz --parts ideas.py --json"))
    assert estimate["interval"] == estimate["interval_by_method"]["forest"]
    assert estimate["by_method"]["ensemble+margin"] != estimate["by_method"]["ensemble"]
    for name in [*OWN, "ensemble", "atc_mc"]:
        low, high = estimate["interval_by_method"][name]
        assert 0 < low <= estimate["by_method"][name] <= high, name

    files = "--latex table.tex --plot plot.png"
    compared = json.loads(command(f"compare e clean.npz moved_1.npz --parts ideas.py --json {files}"))
    assert compared["targets"][0]["by_method"] == estimate["by_method"]
    assert r"moved\_1.npz" in (folder / "table.tex").read_text() and (folder / "plot.png").exists()

    parts, targets = read_parts(folder / "ideas.py"), {name: name for name in ("clean.npz", "moved_1.npz")}
    evaluator = autoeval.make_bank(
        "bank", lenet, "seed.npz", targets=targets, recipe=parts.recipes[0], **SIZES
    )
    tried = autoeval.try_methods("bank", **parts.methods)
    for case in compared["targets"]:
        assert tried.truth[case["target"]] == pytest.approx(case["truth"])
        found = tried.estimates[case["target"]]
        for name in [*OWN, "ensemble", "atc_mc"]:
            assert found.by_method[name] == pytest.approx(case["by_method"][name], abs=5e-3), name
            assert found.interval_by_method[name] == pytest.approx(case["interval_by_method"][name], abs=1e-2)
    with pytest.raises(InputError, match="'atc' is already taken"):
        autoeval.try_methods("bank", representations=[autoeval.Representation("atc", len)])

    loaded = autoeval.load("e", **parts.methods, ops=parts.ops)
    first, again = (autoeval.draw_set(*seed_set, 2, **each.settings) for each in (evaluator, loaded))
    np.testing.assert_array_equal(first.images, again.images)
    assert json.loads(json.dumps(evaluator.settings)) == loaded.settings

    frame = autoeval.load_metaset("e.metaset").to_pandas()
    assert frame.loc[0:, "accuracy"].tolist() == loaded.metaset.accuracy.tolist()
    assert {"margin", "atc/entropy", "signals/confidence"} < set(frame)
    assert r"nuclear\_norm & " in autoeval.load_metaset("e.metaset").to_latex()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare e clean.npz --plot plot.jpg", "must end in .png"),
        ("compare e clean.npz --latex clean.npz", "is also an input"),
        ("compare e nowhere", "no file or folder at nowhere"),
        ("rank --model lenet --model lenet --labelled seed.npz clean.npz", "given 2 times"),
        ("rank --model lenet --labelled seed.npz clean.npz --parts seed.npz", "must name a Python file"),
    ],
)
def test_bad_input_gets_one_message(command, line, message):
    assert message in command(line)


def test_the_command_ranks_models_under_their_names_as_typed(command, folder, digits):
    autoeval.save_model(autoeval.train(digits[0][:60], digits[1][:60], size=12), folder / "weak")
    options = "--parts ideas.py --recipe mine --sets 40 --set-size 50 --method cot --json"
    rows = json.loads(command(f"rank --model weak --model ./lenet --labelled seed.npz clean.npz {options}"))
    assert [row["name"] for row in rows] == ["./lenet", "weak"]
    assert all(row["interval"][0] <= row["value"] <= row["interval"][1] for row in rows)
