"""Addresses go through fsspec, and give what local paths give."""

import json
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
from PIL import Image
from upath import UPath

import autoeval
from autoeval import InputError
from autoeval.cli import main
from autoeval.core.storage import atomic_path, write_text
from autoeval.io.shards import write_shard
from tests.io.test_streams import png

MEMORY = fsspec.filesystem("memory")


@pytest.fixture(params=["memory", "file"])
def root(request, tmp_path, monkeypatch):
    """An address. Nothing may appear in the working folder."""
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    yield "memory://bucket" if request.param == "memory" else f"file://{tmp_path}/bucket"
    MEMORY.store.clear()
    MEMORY.pseudo_dirs[:] = [""]
    assert not list(here.iterdir())


def write_folder(folder, images, labels):
    """Returns the images and labels in the order of the files' names."""
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        with fsspec.open(f"{folder}/{label}/{number:03}.png", "wb") as file:
            Image.fromarray(image[..., 0]).save(file, "PNG")
    order = np.argsort(labels, kind="stable")
    return images[order], labels[order]


def content(address):
    with fsspec.open(address) as file:
        return file.read()


def test_folders_tables_and_arrays_are_read(root, evaluator, lenet, held_out):
    images, labels = write_folder(f"{root}/digits", held_out[0][:60], held_out[1][:60])
    numbers = np.argsort(held_out[1][:60], kind="stable")
    rows = "".join(
        f"../digits/{label}/{at:03}.png,{label}\n" for at, label in zip(numbers, labels, strict=True)
    )
    write_text(f"{root}/tables/all.csv", f"file,label\n{rows}")
    with fsspec.open(f"{root}/all.npz", "wb") as file:
        np.savez(file, images=images, labels=labels)
    expected, accuracy = (
        evaluator.estimate(images).value,
        autoeval.score(images, labels, model=lenet).accuracy,
    )
    for name in ("digits", "tables/all.csv", "all.npz"):
        assert evaluator.estimate(f"{root}/{name}").value == pytest.approx(expected, abs=1e-4)
        assert autoeval.score(UPath(root, name), model=lenet).accuracy == accuracy
    with pytest.raises(InputError, match=r"no file or folder at .*bucket/nothing"):
        evaluator.estimate(f"{root}/nothing")


@pytest.mark.parametrize("kind", [str, Path, UPath])
def test_what_is_saved_there_opens_again(root, kind, evaluator, lenet, held_out):
    result = evaluator.estimate(held_out[0])
    evaluator.save(kind(f"{root}/e.autoeval"))
    assert b"autoeval evaluator" in content(f"{root}/e.autoeval")
    assert autoeval.load(kind(f"{root}/e.autoeval")).validation_rmse == evaluator.validation_rmse
    autoeval.save_model(lenet, kind(f"{root}/models/net"))
    assert autoeval.load_model(kind(f"{root}/models/net")).classes == lenet.classes
    if kind is str:
        autoeval.write_report(f"{root}/report.html", evaluator, {"digits": result})
        assert f"{result.value:.1%}".encode() in content(f"{root}/report.html")


def test_nothing_there_is_lost(root, evaluator, held_out):
    write_text(notes := f"{root}/notes.csv", "mine")
    with pytest.raises(InputError, match="would be lost"):
        evaluator.save(notes)
    with pytest.raises(InputError, match="would be lost"):
        evaluator.choose(held_out[0], 5, notes)
    with pytest.raises(ZeroDivisionError), atomic_path(notes) as scratch:
        scratch.write_text("half")
        raise ZeroDivisionError
    assert content(notes) == b"mine"


def test_a_split_finds_its_images_from_any_storage(root, tmp_path, lenet, held_out):
    images, labels = write_folder(f"{root}/digits", held_out[0][:60], held_out[1][:60])
    parts = autoeval.split(f"{root}/digits")
    expected = autoeval.score(images[parts.test], labels[parts.test], model=lenet).cross_entropy
    for folder in (f"{root}/parts", tmp_path / "local", "memory://other/parts"):
        assert autoeval.score(parts.save(folder)[2], model=lenet).cross_entropy == pytest.approx(
            expected, 1e-3
        )


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["autoeval", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


def test_commands_take_addresses(root, command, evaluator, held_out, tmp_path):
    images, _ = write_folder(f"{root}/days/2024-05-01", held_out[0][:60], held_out[1][:60])
    evaluator.save(f"{root}/e")
    expected = pytest.approx(evaluator.estimate(images).value, abs=1e-4)
    (result,) = json.loads(command(f"estimate {root}/e {root}/days --json --predictions {root}/out/p.csv"))
    assert (result["target"], result["value"]) == (f"{root}/days", expected)
    assert len(content(f"{root}/out/p.csv").splitlines()) == 61
    (day,) = json.loads(command(f"monitor {root}/e {root}/days --history {tmp_path}/history.json --json"))
    assert day["value"] == expected
    assert "must be a local path" in command(f"monitor {root}/e {root}/days --history memory://b/h.json")


def test_a_command_takes_a_pattern_of_shards(root, command, evaluator, held_out):
    pytest.importorskip("webdataset")
    for shard, images in enumerate(np.split(held_out[0][:60], 2)):
        with atomic_path(f"{root}/{shard}.tar") as scratch:
            write_shard(scratch, [{"png": png(image)} for image in images])
    evaluator.save(f"{root}/e")
    (result,) = json.loads(command(f"estimate {root}/e {root}/{{0..1}}.tar --json"))
    assert result["value"] == pytest.approx(evaluator.estimate(held_out[0][:60]).value, abs=1e-4)


def test_a_meta_set_is_stored_and_resumed(root, quick_fit, own_model, seed_set):
    fitted = quick_fit(own_model, *seed_set, metaset=f"{root}/sets", companion=False)
    stored = autoeval.load_metaset(f"{root}/sets").table
    np.testing.assert_array_equal(stored.accuracy[stored.numbers >= 0], fitted.metaset.accuracy)
    with pytest.raises(InputError, match="differs from this run in: seed"):
        quick_fit(own_model, *seed_set, metaset=f"{root}/sets", companion=False, seed=1)
