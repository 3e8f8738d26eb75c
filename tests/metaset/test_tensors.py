"""PyTorch functions that take tensors, and the modes that PyTorch keeps for each thread."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

import autoeval
from autoeval import InputError, Recipe, Step
from autoeval.models.host import as_tensor, from_tensor
from tests.helpers import PAPERS_METHODS

torch = pytest.importorskip("torch")

SETTINGS = {
    "sets": 6,
    "set_size": 50,
    "recipe": Recipe("mine", [Step("brightness", 0, 1)]),
    **PAPERS_METHODS,
}


@pytest.fixture
def net():
    torch.manual_seed(0)
    return torch.nn.Linear(144, 10)


def test_a_function_on_tensors_gives_the_table_of_one_on_arrays(net, seed_set, assert_same_table):
    on_arrays = autoeval.make_metaset(
        lambda x: net(torch.from_numpy(x).flatten(1)), *seed_set, **SETTINGS
    ).table
    on_tensors = autoeval.make_metaset(
        lambda x: net(x.permute(0, 3, 1, 2).flatten(1)), *seed_set, **SETTINGS
    ).table
    assert_same_table(on_tensors, on_arrays)


def test_neither_side_changes_the_array_of_the_other():
    images = jnp.ones((2, 3))
    tensor = as_tensor(images).mul_(2)
    returned = from_tensor(tensor)
    tensor.zero_()
    np.testing.assert_array_equal(images, 1)
    np.testing.assert_array_equal(returned, 2)


def test_no_grad_and_autocast_hold_for_the_sets(net, seed_set):
    modes = []

    def model(images):
        modes.append((torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))
        return net(images.permute(0, 3, 1, 2).flatten(1))

    with torch.no_grad(), torch.autocast("cpu"):
        autoeval.make_metaset(model, *seed_set, **SETTINGS)
    assert set(modes) == {(False, True)}


def resumes(model, seed_set, folder, **options):
    """Whether the folder had all sets already. One of another model would be refused."""
    before = {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}
    autoeval.make_metaset(model, *seed_set, metaset=folder, **SETTINGS, **options)
    return before == {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_a_model_that_needs_autocast_is_recognised(net, seed_set, tmp_path):
    net.bfloat16()
    is_resumed = partial(resumes, lambda x: net(x.flatten(1)), seed_set, tmp_path)
    with torch.autocast("cpu"):
        assert not is_resumed()
        assert is_resumed(on_host=True)


def in_tf32(tensor):
    """Rounds to TF32's ten bits of mantissa."""
    return ((tensor.detach().contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def test_a_stored_metaset_knows_its_model_in_tf32_and_under_autocast(net, seed_set, tmp_path):
    def is_resumed(multiply):
        return resumes(lambda x: multiply(torch.from_numpy(x).flatten(1)), seed_set, tmp_path)

    assert not is_resumed(net)
    assert is_resumed(lambda rows: in_tf32(rows) @ in_tf32(net.weight).T + net.bias)
    with torch.autocast("cpu"):
        assert is_resumed(net)
    with pytest.raises(InputError, match="differs from this run in: model"):
        is_resumed(lambda rows: 1.02 * net(rows))
