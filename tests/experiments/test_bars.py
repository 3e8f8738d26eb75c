import json

import numpy as np
import pytest

from autoeval import Recipe, Step
from experiments.bars import command, study
from experiments.bars.data import draw_bars, with_mirrored_copies


def test_the_images_and_their_mirrored_copies():
    bars = draw_bars("training", 30, 0, noise=0)
    vertical = np.where(
        bars.labels[:, None, None] == 1, bars.images[..., 0], bars.images[..., 0].swapaxes(1, 2)
    )
    assert np.all(vertical == vertical[:, :1]) and set(vertical[:, 0].argmax(axis=1)) == {1, 2, 3, 4}
    assert np.all(np.sum(vertical[:, 0] > 0.15, axis=1) == 1) and vertical.max(axis=(1, 2)).min() >= 0.6
    doubled = with_mirrored_copies(bars)
    subjects = doubled.groups[60:, 1].astype(int)
    assert np.array_equal(doubled.images[60:], bars.images[2 * subjects, :, ::-1])
    assert np.array_equal(doubled.labels[60:], bars.labels[2 * subjects])


@pytest.mark.slow
def test_the_study(tmp_path, monkeypatch):
    def light(rule):
        steps = [Step("brightness", 0.5, 1, probability=0.2, family=str(index)) for index in range(11)]
        turn = Step("quarter_turn", 1, 1, probability=0.5)
        return Recipe("light", [turn, *steps], validation_images=0.4, rules={"quarter_turn": rule})

    monkeypatch.setattr(study, "recipe_for", light)
    monkeypatch.setitem(command._SIZES, "quick", ((0,), 40, 200))
    command.main(tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    (run,), leak = results["runs"], results["leak"]
    assert [each["parameters"] for each in run["candidates"].values()] == [2, 45, 5]
    brightness, *others = (each["validation"]["cross_entropy"] for each in run["candidates"].values())
    assert brightness > 0.6 and max(others) < 0.05 and run["training_images"] == 120
    assert [each["accuracy"] for each in run["test"].values()] == [1, 0, 1]
    assert [leak["computed"], leak["simulated"]] == pytest.approx([8.23, 8.23], abs=0.02)
    assert (leak["by_subject"], leak["sides"]) == (0, [24, 12])
    right, wrong = (run["autoeval"][name] for name in study.RULES)
    assert right["estimates"]["Turned"]["value"] > 0.95 and not right["flags"]
    # Without the rule, sets that look alike have accuracies of 0 and of 1, so the estimate itself is luck.
    assert right["validation_rmse"] < 0.05 and wrong["validation_rmse"] > 0.12
    assert "quarter_turn" in wrong["flags"][0]
