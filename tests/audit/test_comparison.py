import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, root_mean_squared_error

import autoeval
from autoeval.core.text_tables import markdown_table, print_table


@pytest.fixture(scope="module")
def targets(held_out):
    return {"clean": held_out, r"moved $\x$": (np.roll(held_out[0], 1, axis=2), held_out[1])}


def test_truth_and_rmse_equal_scikit_learns(evaluator, lenet, targets):
    comparison = autoeval.compare(evaluator, targets)
    truth = [accuracy_score(y, lenet(x / np.float32(255))[0].argmax(axis=1)) for x, y in targets.values()]
    estimates = [evaluator.estimate(images).by_method["mlp"] for images, _ in targets.values()]
    assert list(comparison.truth.values()) == pytest.approx(truth)
    assert comparison.rmse["mlp"] == pytest.approx(root_mean_squared_error(truth, estimates))
    assert f"{100 * estimates[1]:.2f}" in str(comparison)


def test_labels_score_an_estimate_and_do_not_change_it(evaluator, held_out):
    comparison = autoeval.compare(evaluator, {"right": held_out, "wrong": (held_out[0], held_out[1][::-1])})
    assert comparison.estimates["right"] == comparison.estimates["wrong"]
    assert comparison.truth["wrong"] < 0.3


def test_the_plot_takes_any_target_name(evaluator, targets, tmp_path):
    autoeval.compare(evaluator, targets).plot(tmp_path / "plot.png")
    with Image.open(tmp_path / "plot.png") as figure:
        assert (213, 94, 0, 255) in [colour for _, colour in figure.getcolors(10**6)], "a target's marker"


def test_users_text_stays_text_in_tables(capsys):
    rows = [["name", "[bold]x"], ["a|b", "[/]"]]
    print_table(rows)
    printed = capsys.readouterr().out
    assert "[bold]x" in printed and "[/]" in printed
    assert r"a\|b" in markdown_table(rows)
