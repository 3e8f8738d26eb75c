import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from experiments import accelerator
from experiments.common import Preset
from experiments.render import DATA, read_results
from experiments.speed import benchmark, ours, peers, timing
from experiments.speed.benchmark import Part, Sizes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_studies")]
TINY = Sizes(
    {28: (6, 32)}, (6, 32), 6, (4, 32), 40, (20, 60), (2, 10), 20, (60, 10), {"paper": (200, 32, 4)}, {32: 4}
)


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    """In this process, since each new one takes seconds to start."""
    monkeypatch.setitem(benchmark.SIZES, Preset.QUICK, TINY)
    monkeypatch.setattr(timing, "new_process", lambda: ThreadPoolExecutor(1))
    monkeypatch.setattr(benchmark, "find_spec", lambda name: None)


def measured(data, out, *parts):
    benchmark.main(data, out, part=parts)
    return read_results(out / DATA), (out / "results.md").read_text("utf-8")


def test_pillow_draws_our_images_and_scipy_gives_our_distance(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr(ours, "_WIDE", replace(ours._WIDE, steps=ours._WIDE.steps[-8:]))
    measured(small_data, tmp_path, Part.IMAGES, Part.ROWS)
    results, page = measured(small_data, tmp_path, Part.DISTANCE, Part.WIDE)
    own, pillow = results.of("images").to_dict("records")
    assert pillow["items"] == own["items"] == 6 * 32 and 0 < pillow["difference in grey levels"] < 2
    assert pillow["lowest"] <= pillow["ratio"] <= pillow["highest"] and f" {pillow['ratio']:.2f} (" in page
    assert list(results.of("distance", side="SciPy's sqrtm").alike) == [True, True]
    assert (
        len(results.of("wide", work="ops")) == 8
        and "albumentations, dm_pix, imagecorruptions, torch, torchvision" in page
    )


def test_growth_does_ten_times_the_work(small_data, tmp_path):
    results, page = measured(small_data, tmp_path, Part.GROWTH)
    assert list(results.of("growth")["items"]) == [20, 200, 200, 20, 200, 600]
    assert "All of `fit` at 40 features" in page


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells mapped memory apart.")
def test_the_large_seed_set_is_fitted_and_its_memory_is_watched(small_data, tmp_path):
    results, page = measured(small_data, tmp_path, Part.LARGE)
    assert 0.05 < results.of("large").unmapped_gigabytes.item() <= timing.peak_gigabytes()
    assert "200 images of 32 px, 4 classes" in page


def test_small_sets_share_a_batch_and_a_wait(small_data, tmp_path):
    ours.write_inputs(small_data, tmp_path)
    figures = ours.host_costs(tmp_path, "paper", 96, 4)
    # 64 sets fill a batch, so the second is half empty.
    assert (figures["batch"], figures["padding"], figures["waits"]) == (256, 0.25, 2 / 96)
    assert figures["host_milliseconds"] > 0


def test_a_peer_that_does_other_work_fails_the_run(small_data, tmp_path, monkeypatch):
    monkeypatch.setitem(peers._OPS, "rotation", lambda picture, degrees: picture)
    with pytest.raises(SystemExit, match="not alike"):
        benchmark.main(small_data, tmp_path, part=[Part.IMAGES])
    assert "NOT ALIKE" in (tmp_path / "results.md").read_text("utf-8")


def test_the_accelerators_check_fails_on_a_difference():
    values = {
        ("recipe", "wide"): np.zeros((2, 4)),
        ("representation", "fd"): np.ones(3),
        ("default", "digits"): np.array(0.5),
    }
    moved = {("moved", "digits"): np.array(0.5)}
    assert all(row["agrees"] for row in accelerator._checks(values, values | moved, moved))
    others = {key: value + (3 if key[0] == "recipe" else 0.06) for key, value in (values | moved).items()}
    assert not any(row["agrees"] for row in accelerator._checks(values, others, moved))
