"""PyTorch functions that take tensors, and the modes that PyTorch keeps for each thread."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from autoeval import InputError, Recipe, Step
from autoeval.models.host import as_tensor, from_tensor
from tests.helpers import PAPER_TASK, generate

torch = pytest.importorskip("torch")

SETTINGS = {
    "sets": 6,
    "set_size": 50,
    "recipe": Recipe("mine", [Step("brightness", 0, 1)]),
    "task": PAPER_TASK,
}


@pytest.fixture
def net():
    torch.manual_seed(0)
    return torch.nn.Linear(144, 10)


def test_a_function_on_tensors_gives_the_table_of_one_on_arrays(net, seed_set, assert_same_table):
    on_arrays = generate(lambda x: net(torch.from_numpy(x).flatten(1)), *seed_set, **SETTINGS).table
    on_tensors = generate(lambda x: net(x.permute(0, 3, 1, 2).flatten(1)), *seed_set, **SETTINGS).table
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
        generate(model, *seed_set, **SETTINGS)
    assert set(modes) == {(False, True)}


def test_a_model_that_needs_autocast_is_recognised(net, seed_set, tmp_path):
    net.bfloat16()
    fitted = partial(generate, lambda x: net(x.flatten(1)), *seed_set, metaset=tmp_path, **SETTINGS)
    with torch.autocast("cpu"):
        assert not fitted().resumed
        assert fitted(on_host=True).resumed


def in_tf32(tensor):
    """Rounds to TF32's ten bits of mantissa."""
    return ((tensor.detach().contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def test_a_stored_metaset_knows_its_model_in_tf32_and_under_autocast(net, seed_set, tmp_path):
    def fitted(multiply):
        return generate(
            lambda x: multiply(torch.from_numpy(x).flatten(1)), *seed_set, metaset=tmp_path, **SETTINGS
        )

    assert not fitted(net).resumed
    assert fitted(lambda rows: in_tf32(rows) @ in_tf32(net.weight).T + net.bias).resumed
    with torch.autocast("cpu"):
        assert fitted(net).resumed
    with pytest.raises(InputError, match="differs from this run in: model"):
        fitted(lambda rows: 1.02 * net(rows))
