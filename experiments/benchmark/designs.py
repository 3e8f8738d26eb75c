"""Other designs for the default estimator, on the same signals."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval import Estimator
from autoeval.core.storage import Arrays
from autoeval.metaset.table import Table
from autoeval.methods.ensemble import ensemble, set_scores
from autoeval.methods.paper import linear
from autoeval.methods.signals import SIGNALS
from autoeval.models.networks.network import initial_layers

_WIDTH = 32
_STEPS = 1000
_SETS_IN_A_BATCH = 16
_IMAGES = 128

# A fixed number of examples lets one compilation serve tables of any size.
_EXAMPLES = 1024


def _ridge() -> Estimator:
    inner = linear("ridge", "scores")

    def scored(table: Table) -> Table:
        return Table(table.numbers, table.accuracy, {"scores": set_scores(table.columns)})

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        assert inner.fit is not None
        return inner.fit(scored(training), scored(validation), key)

    return Estimator(
        inner.name, lambda columns, state: inner.predict({"scores": set_scores(columns)}, state), fit=fit
    )


def _over_the_set(weights: Any, signals: Any) -> Any:
    """A layer on each image, the mean over the set, and a layer on that. Works on NumPy and JAX arrays."""
    values = (signals @ weights["kernel0"] + weights["bias0"]).clip(0).mean(axis=1)
    values = (values @ weights["kernel1"] + weights["bias1"]).clip(0)
    return (values @ weights["kernel2"] + weights["bias2"])[:, 0]


def _fit_set_network(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
    signals, seed = training.columns["signals"], int(jax.random.bits(key, (), np.uint16))
    assert training.hits is not None
    rng = np.random.default_rng(seed)
    chosen = (
        rng.integers(len(signals), size=(_EXAMPLES, 1)),
        rng.integers(signals.shape[1], size=(_EXAMPLES, _IMAGES)),
    )
    weights = initial_layers(seed, [(signals.shape[2], _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)], gain=1)
    batches = rng.integers(_EXAMPLES, size=(_STEPS, _SETS_IN_A_BATCH))
    return jax.device_get(_train(weights, batches, signals[chosen], training.hits[chosen].mean(axis=1)))


@jax.jit
def _train(
    weights: Any,
    batches: Int[Array, "steps b"],
    signals: Float[Array, "sets n d"],
    accuracy: Float[Array, " sets"],
) -> Any:
    optimiser = optax.adamw(optax.cosine_decay_schedule(1e-2, _STEPS), weight_decay=0.1)

    def loss(weights: Any, chosen: Array) -> Float[Array, ""]:
        return jnp.mean((_over_the_set(weights, signals[chosen]) - accuracy[chosen]) ** 2)

    def step(carried: tuple[Any, Any], chosen: Array) -> tuple[tuple[Any, Any], None]:
        updates, state = optimiser.update(jax.grad(loss)(carried[0], chosen), carried[1], carried[0])
        return (optax.apply_updates(carried[0], updates), state), None

    return jax.lax.scan(step, (weights, optimiser.init(weights)), batches)[0][0]


WITHOUT_COMPANION = ensemble(
    "ensemble without companion", image_columns=[f"signals/{name}" for name in SIGNALS.entries]
)

DESIGNS = (
    ensemble("trees", tree_share=1),
    ensemble("correctness", tree_share=0),
    Estimator(
        "set network", lambda columns, state: _over_the_set(state, columns["signals"]), fit=_fit_set_network
    ),
    _ridge(),
    WITHOUT_COMPANION,
)
