import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autoeval
from autoeval import InputError
from autoeval.core.storage import atomic_path, read_container, write_container, write_text


@pytest.fixture
def stored(tmp_path):
    write_container(tmp_path / "file", "model", 1, {"name": "ü"}, {"a": np.arange(6.0).reshape(2, 3).T})
    return tmp_path / "file"


def test_round_trip(stored):
    description, arrays = read_container(stored, "model", 1)
    assert description == {"name": "ü"}
    np.testing.assert_array_equal(arrays["a"], np.arange(6.0).reshape(2, 3).T)


def test_every_cut_is_noticed(stored):
    content = stored.read_bytes()
    for length in range(len(content)):
        stored.write_bytes(content[:length])
        with pytest.raises(InputError, match="damaged"):
            read_container(stored, "model", 1)


def test_every_flipped_byte_is_noticed(stored):
    content = stored.read_bytes()
    for index in range(len(content)):
        stored.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(InputError):
            read_container(stored, "model", 1)


def test_another_kind_or_a_newer_version_is_named(stored):
    with pytest.raises(InputError, match="it is an autoeval model file"):
        read_container(stored, "evaluator", 1)
    write_container(stored, "model", 2, {}, {})
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read_container(stored, "model", 1)


def test_an_interrupted_write_keeps_the_old_file(stored):
    before = stored.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_path(stored) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert stored.read_bytes() == before
    assert list(stored.parent.iterdir()) == [stored]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_write_follows_a_link_and_keeps_the_mode(stored, mode):
    (link := stored.parent / "links" / "link").parent.mkdir()
    link.symlink_to("../file")
    stored.chmod(mode)
    with atomic_path(link) as scratch:
        assert scratch.stat().st_mode & 0o077 == 0
        scratch.write_text("new")
    assert link.is_symlink() and stored.read_text() == "new" and stored.stat().st_mode & 0o777 == mode


def test_a_new_file_has_the_usual_mode_even_behind_a_dangling_link(tmp_path):
    (tmp_path / "link").symlink_to("later/file")
    write_text(tmp_path / "link", "new")
    (tmp_path / "usual").touch()
    assert (tmp_path / "later" / "file").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_the_next_write_clears_what_a_killed_one_left(tmp_path):
    program = (
        "import os; from autoeval.core.storage import atomic_path\n"
        "with atomic_path('a[1].json') as scratch: scratch.write_text('half'); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path)
    (left,) = tmp_path.iterdir()
    write_text(tmp_path / "other.json", "whole")
    assert left.exists()  # It might have been another file's write in progress.
    write_text(tmp_path / "a[1].json", "whole")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a[1].json", "other.json"]


def test_two_writes_to_one_file_may_overlap(stored):
    with atomic_path(stored) as scratch:
        scratch.write_text("first")
        write_text(stored, "second")
    assert stored.read_text() == "second" and list(stored.parent.iterdir()) == [stored]


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nowhere://b/e", "cannot be opened with fsspec"),
        ("https://b/e", "can only be read"),
        ("~/e", "a shell"),
    ],
)
def test_what_cannot_be_written_is_refused(name, cause, kind, tmp_path, monkeypatch, lenet, seed_set):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        autoeval.save_model(lenet, kind(name))
    with pytest.raises(InputError, match=cause):
        autoeval.fit(lenet, *seed_set, metaset=kind(name))
    assert not list(tmp_path.iterdir())


def test_a_pipe_or_a_loop_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name in ("pipe", "loop"):
        with pytest.raises(InputError, match="a pipe or a loop"):
            write_text(tmp_path / name, "new")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label"),
        ("history", '{"format": "autoeval history"}'),
        ("file", None),
        *((name, "precious") for name in ("a.png", "a.h5", "net.keras", "notes", "a.autoeval")),
    ],
)
def test_a_container_replaces_no_record_of_another_kind(stored, name, text):
    path = stored.with_name(name)
    before = text.encode() if text else path.read_bytes()
    path.write_bytes(before)
    with pytest.raises(InputError, match="would be lost"):
        write_container(path, "evaluator", 1, {}, {})
    assert path.read_bytes() == before


def test_a_container_replaces_an_empty_file_and_one_of_its_kind_even_if_cut(stored):
    released = sorted((Path(__file__).parents[1] / "fixtures").glob("*/*model"))
    for content in [b"", stored.read_bytes()[:-20], *map(Path.read_bytes, released)]:
        stored.write_bytes(content)
        write_container(stored, "model", 1, {"new": 1}, {})
        assert released and read_container(stored, "model", 1).description == {"new": 1}
