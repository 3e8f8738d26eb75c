"""Addresses go through fsspec, and give what local paths give."""

from pathlib import Path

import fsspec
import numpy as np
import pytest
from PIL import Image
from upath import UPath

import autoeval
from autoeval import InputError
from autoeval.core.storage import atomic_path, write_text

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
