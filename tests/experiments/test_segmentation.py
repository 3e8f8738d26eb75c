import json

import numpy as np
import pytest
from PIL import Image

from autoeval import InputError, Recipe, Step
from experiments.segmentation import command, runs
from experiments.segmentation.corruptions import CORRUPTIONS, RECIPE, with_corrupted
from experiments.segmentation.data import halves, read_domains


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two domains of dark stripes."""
    folder, rng = tmp_path_factory.mktemp("retinas"), np.random.default_rng(0)
    for domain in ("drive", "chase_db1"):
        for number in range(8):
            mask = np.broadcast_to((np.arange(52) + number) % 9 < 2, (50, 52))
            image = 150 - 40 * mask[..., None] + rng.integers(20, size=(50, 52, 3))
            name = f"Image_{number // 2:02}{'LR'[number % 2]}" if domain == "chase_db1" else f"{number}_test"
            for kind, array in {"images": image, "masks": 255 * mask}.items():
                (folder / "segmentation" / domain / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(array.astype(np.uint8)).save(
                    folder / "segmentation" / domain / kind / f"{name}.png"
                )
    return folder


def test_a_childs_eyes_stay_together(data):
    domain = read_domains(data)[0]["CHASE_DB1"]
    for seed in range(4):
        train, seed_set = halves(domain, seed)
        assert len(train.images) == len(seed_set.images) == 4
        assert len(set(train.subjects)) == 2 and not set(train.subjects) & set(seed_set.subjects)


def test_no_sample_set_has_a_corruption_and_shear_moves_the_masks(data):
    used = {step.operation.name for step in RECIPE.steps if step.probability}
    assert not used & {"occlusion", *(step.operation.name for step in CORRUPTIONS)}
    domain = read_domains(data)[0]["DRIVE"].cut(8, 48)
    sheared = with_corrupted(domain)["shear"]
    assert np.mean(sheared.labels != domain.labels) > 0.1
    assert np.mean(sheared.images[sheared.labels == 1]) < 135 / 255


@pytest.mark.slow
def test_a_run_on_two_domains(data, tmp_path, monkeypatch):
    steps = [Step("brightness", 0, 1, probability=0.1, family=str(index)) for index in range(12)]
    monkeypatch.setattr(runs, "RECIPE", Recipe("light", steps, choose=2, validation_images=0.25))
    monkeypatch.setattr("experiments.segmentation.unet._WIDTHS", (4, 4, 4))
    monkeypatch.setitem(command.SIZES, "quick", runs.Sizes(150, 48, 2, (0,), 8, 48))
    command.main(data, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    cases = [case for run in results["runs"] for case in run["targets"]]
    assert [case["domain"] for case in cases] == ["CHASE_DB1"] * 6 + ["DRIVE"] * 6
    assert min(run["seed_dice"] for run in results["runs"]) > 0.8
    error = np.mean([abs(case["estimates"]["soft_dice"] - case["truth"]) for case in cases])
    assert results["errors"]["soft_dice"]["All"] == pytest.approx(error)
    assert "Not in the data folder: STARE." in (tmp_path / "results.md").read_text()
    with pytest.raises(InputError, match="python -m data_scripts segmentation"):
        command.main(tmp_path, tmp_path)
