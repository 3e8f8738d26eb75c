import numpy as np
import pytest

from autoeval import InputError
from autoeval.core.storage import atomic_path, read_container, write_container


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
