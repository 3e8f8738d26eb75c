import json
from dataclasses import replace

import numpy as np
import pytest

from experiments.common import Preset
from experiments.deployment import cbpe, command


@pytest.mark.slow
def test_the_digits_part_fills_every_table(small_data, light_recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(
        command.SIZES, Preset.QUICK, replace(command.SIZES[Preset.QUICK], epochs=6, sets=48, draws=5)
    )
    command.main(small_data, tmp_path)
    (run,) = json.loads((tmp_path / "results.json").read_text())["runs"]
    (target,) = run["targets"]
    assert run["seed_images"] == pytest.approx(300, abs=5) and target["images"] == 297
    assert target["labels"]["50 chosen"]["coverage"] >= 0.6 and {"noise", "blur"} & {
        each["cause"] for each in run["drops"]
    }
    assert len(list((tmp_path / "tables").glob("*.csv"))) == 5


@pytest.mark.skipif(not cbpe.installed_version(), reason="NannyML is not installed")
def test_cbpe_is_right_where_the_scores_are_calibrated():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.6, 0.3, 0.2], 6000)
    labels = (rng.random((6000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    logits = np.log(probabilities + 1e-12)
    _, confusion = cbpe.fit_cbpe(logits[:3000], labels[:3000])(logits[3000:])
    true = np.bincount(3 * labels[3000:] + logits[3000:].argmax(axis=1)).reshape(3, 3)
    np.testing.assert_allclose(confusion, true, atol=60)
