import json
import sys
from dataclasses import replace

import pytest

from experiments.common import Preset
from experiments.speed import accelerator, command, inputs, parts, timing, wide_costs
from experiments.speed.command import Part
from experiments.speed.parts import Sizes
from experiments.speed.peers import with_pillow

pytestmark = pytest.mark.slow

TINY = Sizes({28: (6, 32)}, (6, 32), 6, (4, 32), 40, (20, 60), (2, 10), 20, (60, 10), (200, 8, 4))


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    """In this process, since each new one takes seconds to start."""
    monkeypatch.setitem(command.SIZES, Preset.QUICK, TINY)
    for module in (timing, parts, command):
        monkeypatch.setattr(
            module, "in_new_processes", lambda name, *shares: [timing._call(name, *s) for s in shares]
        )
    for module in (parts, command):
        monkeypatch.setattr(module, "find_spec", lambda name: None)


def test_pillow_draws_our_images_and_scipy_gives_our_distance(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr(wide_costs, "_WIDE", replace(wide_costs._WIDE, steps=wide_costs._WIDE.steps[-8:]))
    command.main(small_data, tmp_path, part=[Part.IMAGES, Part.ROWS])
    command.main(small_data, tmp_path, part=[Part.DISTANCE, Part.WIDE])
    results, page = (
        json.loads((tmp_path / "results.json").read_text()),
        (tmp_path / "results.md").read_text("utf-8"),
    )
    (sides,) = results["parts"]["images"].values()
    assert sides["Pillow"]["items"] == sides["autoeval"]["items"] == 6 * 32
    assert 0 < sides["Pillow"]["difference"]["grey levels"] < 2
    assert f" {sides['autoeval']['rate'] / sides['Pillow']['rate']:.2f} " in page
    assert [each["SciPy's sqrtm"]["alike"] for each in results["parts"]["distance"].values()] == [True, True]
    assert len(results["parts"]["wide"]["ops"]) == 8
    assert "left out: albumentations, dm_pix, torch, torchvision" in page


def test_growth_does_ten_times_the_work(small_data, tmp_path, light_recipe):
    command.main(small_data, tmp_path, part=[Part.GROWTH])
    sizes = json.loads((tmp_path / "results.json").read_text())["parts"]["growth"]["sizes"]
    assert [each["items"] for each in sizes.values()] == [20, 200, 200, 20, 200, 600]
    assert "All of `fit` at 40 features" in (tmp_path / "results.md").read_text("utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells mapped memory apart.")
def test_the_large_seed_set_is_fitted_and_its_memory_is_watched(small_data, tmp_path, few_ops):
    command.main(small_data, tmp_path, part=[Part.LARGE])
    (figures,) = json.loads((tmp_path / "results.json").read_text())["parts"]["large"]["fits"].values()
    assert 0.05 < figures["unmapped_gigabytes"] <= timing.peak_gigabytes()
    assert "200 images of 8 px, 4 classes" in (tmp_path / "results.md").read_text("utf-8")


def test_small_sets_share_a_batch_and_a_wait(small_data, tmp_path):
    inputs.write_inputs(small_data, tmp_path)
    figures = accelerator.host_costs(tmp_path, "paper", 96, 4)
    # 64 sets fill a batch, so the second is half empty.
    assert (figures["batch"], figures["padding"], figures["waits"]) == (256, 0.25, 2 / 96)
    assert figures["host_milliseconds"] > 0


def test_a_peer_that_does_other_work_fails_the_run(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(with_pillow._OPS, "rotation", lambda picture, degrees: picture)
    with pytest.raises(SystemExit, match="not alike"):
        command.main(small_data, tmp_path, part=[Part.IMAGES])
    assert "NOT ALIKE" in (tmp_path / "results.md").read_text("utf-8")
