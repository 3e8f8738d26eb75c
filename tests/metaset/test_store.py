import errno
import logging
import os
import shutil

import numpy as np
import pytest

import autoeval
from autoeval import InputError, Op, Recipe, Representation, Step, migrations
from autoeval.core.storage import write_container
from autoeval.metaset.store import ScratchFolder
from autoeval.metaset.table import unpack_table
from autoeval.methods.paper import linear
from tests.helpers import BRIEF_TUNING, PAPERS_METHODS


def recipe_with(dim, high=0.9):
    return Recipe("mine", [Step(Op("dim", dim), 0.1, high), Step("photograph", 0.1, 0.5)])


def top(logits):
    return [Representation("top", lambda outputs, state: logits(outputs).max(axis=1), reduce="mean")]


@pytest.fixture(scope="module")
def usual(own_model, seed_set):
    return dict(
        model=own_model,
        images=seed_set[0],
        labels=seed_set[1],
        sets=21,
        set_size=50,
        recipe=recipe_with(lambda image, share, key: image * share),
        backgrounds=np.random.default_rng(0).random((3, 50, 50, 3)),
        representations=top(lambda outputs: outputs.logits),
        **PAPERS_METHODS,
    )


@pytest.fixture(scope="module")
def finished(usual, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, autoeval.make_metaset(**dict(usual, metaset=folder)).table


@pytest.fixture
def stored(usual, finished, tmp_path):
    """The request, on a copy of its finished folder."""
    return dict(usual, metaset=shutil.copytree(finished[0], tmp_path / "copy"))


def made_by(request):
    """Runs the request. Returns its table, and the numbers of the sets that it had to make and store."""

    def pieces():
        return {(path, path.stat().st_mtime_ns) for path in request["metaset"].glob("sets_*")}

    before, table = pieces(), autoeval.make_metaset(**request).table
    new = [unpack_table(migrations.read(path, "meta-set piece")) for path, _ in pieces() - before]
    return table, sorted(number for piece in new for number in piece.numbers.tolist())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_storing_changes_no_row_and_a_second_run_makes_none(usual, stored, finished, assert_same_table):
    table, made = made_by(stored)
    assert_same_table(table, finished[1])
    assert not made
    assert_same_table(autoeval.make_metaset(**usual).table, finished[1])


def test_more_sets_extend_the_table_and_fewer_leave_it_whole(usual, stored, assert_same_table):
    extended, made = made_by(dict(stored, sets=230))
    assert made == [-5, *range(21, 230)]
    assert_same_table(extended, autoeval.make_metaset(**dict(usual, sets=230)).table)
    assert autoeval.make_metaset(**dict(stored, sets=5)).table.numbers.tolist() == list(range(-4, 5))
    assert_same_table(autoeval.load_metaset(stored["metaset"]).table, extended)


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("writes", [0, 3])
def test_a_stopped_run_goes_on(usual, finished, tmp_path, monkeypatch, assert_same_table, stop, writes):
    request, allowed = dict(usual, metaset=tmp_path), iter(range(writes))

    def flush(descriptor):
        if next(allowed, None) is None:
            raise stop

    with monkeypatch.context() as patch, pytest.raises(type(stop)):
        patch.setattr(os, "fsync", flush)
        autoeval.make_metaset(**request)
    assert len(contents(tmp_path)) == writes
    kept = len(autoeval.load_metaset(tmp_path).table) if writes else 0
    table, made = made_by(request)
    assert_same_table(table, finished[1])
    assert len(made) == len(finished[1]) - kept


def one_pixel_changed(images):
    changed = images.copy()
    changed[-1, 0, 0] += 1
    return changed


CHANGES = {
    "seed": lambda r: {"seed": 1},
    "set_size": lambda r: {"set_size": 51},
    "tuning": lambda r: {"tuning": BRIEF_TUNING | {"cluster_part": 100}},
    "bfloat16": lambda r: {"bfloat16": True},
    "labelled images": lambda r: {"images": one_pixel_changed(r["images"])},
    "labels": lambda r: {"labels": np.roll(r["labels"], 1)},
    "masks": lambda r: {"masks": r["images"][..., 0] > 10},
    "training images": lambda r: {"train": r["images"][:100]},
    "backgrounds": lambda r: {"backgrounds": r["backgrounds"][::-1]},
    "recipe": lambda r: {"recipe": recipe_with(r["recipe"].steps[0].op.apply, high=0.8)},
    "model": lambda r: {"model": lambda images: 1.001 * r["model"](images)},
    "op dim": lambda r: {"recipe": recipe_with(lambda image, share, key: image * share**2)},
    "representations": lambda r: {"representations": []},
    "representation top": lambda r: {"representations": top(lambda outputs: -outputs.logits)},
}


@pytest.mark.parametrize("part", CHANGES)
def test_a_change_is_named_and_the_folder_is_left_alone(stored, part):
    before = contents(stored["metaset"])
    with pytest.raises(InputError, match=f"differs from this run in: {part}[.,]"):
        autoeval.make_metaset(**dict(stored, **CHANGES[part](stored)))
    assert contents(stored["metaset"]) == before


def test_a_metaset_that_differs_is_moved_aside_whole(usual, stored, finished, caplog, assert_same_table):
    (stored["metaset"] / "notes.txt").write_text("mine")
    autoeval.make_metaset(**dict(stored, seed=1, sets=4, metaset=ScratchFolder(stored["metaset"])))
    assert "differs from this run in: seed. It is moved to" in caplog.text
    assert_same_table(autoeval.load_metaset(stored["metaset"].with_name("copy.earlier1")).table, finished[1])
    shutil.copy(max(finished[0].glob("sets_*")), stored["metaset"])
    assert len(autoeval.load_metaset(stored["metaset"]).table) == 8
    assert_same_table(
        autoeval.make_metaset(**dict(stored, seed=1)).table,
        autoeval.make_metaset(**dict(usual, seed=1)).table,
    )
    assert (stored["metaset"] / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("name", "kept"), [("sets_*", -1), ("groundwork*", 0)])
def test_a_damaged_file_is_refused_by_load_and_made_again_by_fit(
    stored, finished, assert_same_table, name, kept
):
    piece = max(stored["metaset"].glob(name))
    piece.write_bytes(piece.read_bytes()[:kept] + b"\7" * bool(kept))
    with pytest.raises(InputError, match=r"is damaged.*Run the same `fit` again"):
        autoeval.load_metaset(stored["metaset"])
    assert_same_table(autoeval.make_metaset(**stored).table, finished[1])
    assert_same_table(autoeval.load_metaset(stored["metaset"]).table, finished[1])


def test_a_later_releases_piece_is_not_taken_for_damage(stored):
    write_container(stored["metaset"] / "sets_90_to_91.safetensors", "meta-set piece", 99, {}, {})
    before = contents(stored["metaset"])
    with pytest.raises(InputError, match="Upgrade autoeval"):
        autoeval.make_metaset(**stored)
    assert contents(stored["metaset"]) == before


def test_a_folder_without_sets_or_a_file_in_its_place_is_named(stored, tmp_path):
    with pytest.raises(InputError, match="no stored meta-set"):
        autoeval.load_metaset(tmp_path)
    with pytest.raises(InputError, match="Cannot make the folder"):
        autoeval.make_metaset(**dict(stored, metaset=stored["metaset"] / "groundwork.safetensors"))
    for piece in stored["metaset"].glob("sets_*"):
        piece.unlink()
    with pytest.raises(InputError, match="no sets yet"):
        autoeval.load_metaset(stored["metaset"])


def test_the_default_fit_is_repeated_from_its_folder_alone(
    lenet, seed_set, default_evaluator, default_metaset, caplog
):
    loaded = autoeval.load_metaset(default_metaset)
    assert loaded.settings == default_evaluator.settings
    errors = loaded.validation_rmse([linear("mine", "fd")])
    assert errors == {"mine": default_evaluator.validation_rmse["linear"]}

    before, cache = contents(default_metaset), {}
    with caplog.at_level(logging.INFO, "autoeval"):
        again = autoeval.make_metaset(
            lenet, *seed_set, sets=240, set_size=200, metaset=default_metaset, cache=cache
        )
    assert "Reusing 240 stored sets of 240" in caplog.text and contents(default_metaset) == before
    assert not cache, "a companion was trained"
    np.testing.assert_array_equal(again.table.columns["signals"], loaded.table.columns["signals"])
    refitted = autoeval.fit_estimators(again, only=["companion_agreement"], intervals=False)
    for name, weights in default_evaluator._state.models["companion"].params.items():
        np.testing.assert_array_equal(refitted._state.models["companion"].params[name], weights)


def test_a_metaset_goes_on_only_in_the_version_of_the_recipe_that_began_it(usual, tmp_path):
    request = dict(usual, metaset=tmp_path, recipe=Recipe.named("paper", version=1), sets=4)
    autoeval.make_metaset(**request)
    with pytest.raises(InputError, match="differs from this run in: recipe"):
        autoeval.make_metaset(**dict(request, recipe="paper"))
    assert made_by(dict(request, sets=5))[1] == [4]
