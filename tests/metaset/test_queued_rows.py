"""The path of accelerators, models on the host and large seed sets, against the CPU's."""

import logging
import math
from types import SimpleNamespace

import numpy as np
import pytest

import autoeval
from autoeval import InputError, Recipe, Step
from autoeval.core import devices
from autoeval.data import images as large_arrays
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.summarise import pack
from autoeval.metaset.table import select_rows
from autoeval.models.adapters import as_model
from autoeval.models.model import batch_size_for
from autoeval.shifts.sampler import SeedImages, make_sampler
from tests.helpers import PAPERS_METHODS

# `neighbours` reads further seed images, and the parts of a mixed set get different ops.
RECIPE = Recipe(
    "mine",
    [Step("rotation", -40, 40, probability=0.7), Step("neighbours", 0.35, 0.65, probability=0.5)],
    mixed=0.5,
    imbalanced=0.3,
)
SETTINGS = {"sets": 9, "set_size": 50, "recipe": RECIPE, **PAPERS_METHODS}


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(devices, "pretended_memory", 2**30)


@pytest.fixture(scope="module")
def on_a_cpu(own_model, seed_set):
    return autoeval.make_metaset(own_model, *seed_set, **SETTINGS).table


@pytest.mark.parametrize("batch_size", [200, 20])
def test_an_accelerator_gives_the_same_table(
    own_model, seed_set, on_a_cpu, accelerator, batch_size, assert_same_table
):
    assert_same_table(
        autoeval.make_metaset(own_model, *seed_set, batch_size=batch_size, **SETTINGS).table, on_a_cpu, 1e-3
    )


@pytest.mark.slow
def test_an_accelerator_gives_the_same_default_scores(own_model, seed_set, monkeypatch, assert_same_table):
    settings = {"sets": 5, "set_size": 50, "recipe": RECIPE, "batch_size": 150}
    settings["extra_scores"] = ["invariance"]  # Its model has no features.
    expected = autoeval.make_metaset(own_model, *seed_set, **settings).table
    monkeypatch.setattr(devices, "pretended_memory", 2**30)
    assert_same_table(autoeval.make_metaset(own_model, *seed_set, **settings).table, expected, 1e-3)


def test_a_seed_set_on_the_host_gives_the_same_table(
    own_model, seed_set, on_a_cpu, monkeypatch, assert_same_table
):
    monkeypatch.setattr(large_arrays, "MOST_BYTES_IN_MEMORY", 1000)
    generated = autoeval.make_metaset(own_model, *seed_set, **SETTINGS)
    assert make_sampler(RECIPE, SeedImages(*seed_set), None, 0).feeds_from_host
    assert_same_table(generated.table, on_a_cpu, 1e-3)


def test_an_accelerator_keeps_a_seed_set_that_fits(seed_set, monkeypatch):
    for memory, on_host in (2**30, False), (seed_set[0].nbytes, True):
        monkeypatch.setattr(devices, "pretended_memory", memory)
        assert make_sampler(RECIPE, SeedImages(*seed_set), None, 0).feeds_from_host == on_host


def test_sets_fill_their_batches():
    for set_size, batch_size in np.random.default_rng(0).integers(1, 3000, (500, 2)).tolist():
        sets, batches, share = pack(set_size, batch_size)
        assert sets * share <= batch_size
        assert 0 <= batches * share - set_size < batches
    assert pack(500, 2048) == (4, 1, 500)


def test_the_batch_grows_with_the_memory(monkeypatch):
    sizes = []
    for gigabytes in (8, 60):
        monkeypatch.setattr(devices, "pretended_memory", gigabytes * 2**30)
        sizes.append(batch_size_for(224, 224))
    assert sizes == [128, 1024]


def test_a_model_that_answers_on_the_host_keeps_small_batches(own_model, monkeypatch):
    monkeypatch.setattr(devices, "pretended_memory", 60 * 2**30)
    assert as_model(own_model, Preprocessing(12, 12, 1), on_host=True).batch_size == 128


def with_little_memory(model):
    """Another program takes all but 20 images' memory once the model has seen `taken_after` images."""
    device = SimpleNamespace(most=10**6, largest=0, seen=0, taken_after=math.inf)

    def limited(images):
        if len(images) > (device.most if device.seen < device.taken_after else 20):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        device.largest, device.seen = max(device.largest, len(images)), device.seen + len(images)
        return model(np.asarray(images))

    return limited, device


def test_the_model_gets_no_more_than_the_batch_size(own_model, seed_set, on_a_cpu, assert_same_table):
    model, device = with_little_memory(own_model)
    assert_same_table(
        autoeval.make_metaset(model, *seed_set, batch_size=10, on_host=True, **SETTINGS).table, on_a_cpu, 1e-3
    )
    assert device.largest == 10


@pytest.mark.parametrize("from_the_start", [True, False])
def test_the_batch_is_halved_when_memory_runs_out(
    own_model, seed_set, on_a_cpu, caplog, from_the_start, assert_same_table
):
    model, device = with_little_memory(own_model)
    settings = SETTINGS | {"sets": 30, "on_host": True}
    if not from_the_start:
        autoeval.make_metaset(model, *seed_set, **settings)
    # In the second run, memory then runs out with 15 sets to go.
    device.taken_after, device.seen = device.seen - 15 * 50, 0
    with caplog.at_level(logging.WARNING, "autoeval"):
        table = autoeval.make_metaset(model, *seed_set, **settings).table
    assert "Memory ran out on" in caplog.text
    assert table.numbers.tolist() == list(range(table.numbers[0], 30))
    assert_same_table(select_rows(table, np.isin(table.numbers, on_a_cpu.numbers)), on_a_cpu, 1e-3)


def test_an_estimate_halves_the_batch_too(own_model, seed_set, held_out, quick_fit):
    model, device = with_little_memory(own_model)
    evaluator = quick_fit(model, *seed_set, on_host=True, recipe=RECIPE)
    expected, device.most = evaluator.estimate(held_out[0]).accuracy, 10
    assert evaluator.estimate(held_out[0]).accuracy == pytest.approx(expected, abs=1e-4)
    device.most = 0
    with pytest.raises(InputError, match="Memory runs out even on one image"):
        evaluator.estimate(held_out[0])


@pytest.mark.parametrize("batch_size", [0, 2.5, "many"])
def test_a_wrong_batch_size_is_refused(own_model, seed_set, batch_size):
    with pytest.raises(InputError, match="batch_size must be"):
        autoeval.fit(own_model, *seed_set, batch_size=batch_size)
