"""A Flax `TrainState` is a model, and a timm checkpoint becomes a folder that opens by name."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState

from tests.helpers import checked_model, outputs_on

IMAGES = np.random.default_rng(0).random((8, 6, 6, 1), np.float32)


class Net(nn.Module):
    @nn.compact
    def __call__(self, images, train=True):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Dense(5)(images.reshape(len(images), -1)))
        return nn.Dense(3)(nn.Dropout(0.5, deterministic=not train)(hidden))


class WithStatistics(TrainState):
    batch_stats: Any


def assert_gives(model, expected):
    opened = checked_model(model, IMAGES)
    assert not opened.on_host
    np.testing.assert_allclose(outputs_on(opened, IMAGES).logits, expected, atol=1e-5)


def test_a_linen_state_runs_for_inference_with_its_statistics():
    variables = jax.tree.map(lambda a: a + 0.1, Net().init(jax.random.key(0), IMAGES, train=False))
    state = WithStatistics.create(apply_fn=Net().apply, tx=optax.sgd(0.1), **variables)
    assert_gives(state, Net().apply(variables, IMAGES, train=False))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_plain_state_holds_the_weights_or_all_variables(is_nested):
    net = nn.Sequential([lambda images: images.reshape(len(images), -1), nn.Dense(3)])
    variables = net.init(jax.random.key(0), IMAGES)
    params = variables if is_nested else variables["params"]
    assert_gives(
        TrainState.create(apply_fn=net.apply, params=params, tx=optax.sgd(0.1)), net.apply(variables, IMAGES)
    )


def test_an_nnx_state():
    class State(nnx.TrainState):
        others: nnx.State

    rngs = nnx.Rngs(0)
    net = nnx.Sequential(
        lambda x: x.reshape(len(x), -1), nnx.Linear(36, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)
    )
    net(IMAGES)
    graphdef, params, others = nnx.split(net, nnx.Param, ...)
    state = State.create(graphdef, params=params, others=others, tx=optax.sgd(0.1))
    net.eval()
    assert_gives(state, net(IMAGES))
