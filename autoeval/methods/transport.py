"""Confidence optimal transport (COT), and its thresholded form (COTT).

Optimal transport assigns images to classes so that the class mix follows a prior. COT is the mean probability
of the assigned classes. COTT is the share of images on which that probability passes a threshold, which is
set so that the share equals the accuracy on the seed set.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.metaset.representation import Clean, Representation, passes, threshold_for
from autoeval.models.outputs import Outputs

_CAP = 10_000

# Sinkhorn's entropic regularisation is lowered in stages, until the plan is nearly exact.
_SMOOTHINGS = np.geomspace(0.3, 0.0005, 12, dtype=np.float32)
_ITERATIONS = 25


def transport_plan(probabilities: Float[Array, "n k"], prior: Float[Array, " k"]) -> Float[Array, "n k"]:
    """Softly assigns images to classes, to maximise total probability while the class mix equals `prior`."""

    def shares(prices: Float[Array, " k"], smoothing: Array) -> Float[Array, "n k"]:
        return jax.nn.softmax(jnp.where(prior > 0, (probabilities + prices) / smoothing, -jnp.inf))

    def stage(prices: Float[Array, " k"], smoothing: Array) -> tuple[Float[Array, " k"], None]:
        return prices + smoothing * jnp.log(
            class_factors(shares(prices, smoothing), prior, _ITERATIONS)
        ), None

    prices, _ = jax.lax.scan(stage, jnp.zeros_like(prior), jnp.asarray(_SMOOTHINGS))
    return shares(prices, jnp.asarray(_SMOOTHINGS[-1]))


def class_factors(
    probabilities: Float[Array, "n k"], prior: Float[Array, " k"], iterations: int
) -> Float[Array, " k"]:
    """Finds, by Sinkhorn iterations, class weights that bring the reweighted class mix close to `prior`."""

    def improve(index: Array, factors: Float[Array, " k"]) -> Float[Array, " k"]:
        totals = (1 / (probabilities @ factors)) @ probabilities / len(probabilities)
        return jnp.clip(prior / jnp.maximum(totals, 1e-30), 1e-12, 1e12)

    return jax.lax.fori_loop(0, iterations, improve, jnp.ones_like(prior))


def _assigned(logits: Float[Array, "n k"], state: Any) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Returns each image's expected probability of its assigned class, and the log-odds of that."""
    scaled = logits / state["temperature"]
    probabilities = jax.nn.softmax(scaled)
    plan = transport_plan(probabilities, state["class_prior"])
    assigned = jnp.sum(plan * probabilities, axis=1)
    return assigned, jnp.log(assigned + 1e-7) - jnp.log(jnp.sum(plan * (1 - probabilities), axis=1) + 1e-7)


def _fit(clean: Clean) -> Arrays:
    state = {"temperature": np.asarray(clean.temperature), "class_prior": clean.class_mix}
    with jax.default_matmul_precision("highest"):
        _, scores = jax.jit(_assigned)(clean.seed.logits[sample_order(len(clean.labels))[:_CAP]], state)
    return {**state, "threshold": threshold_for(np.asarray(scores), clean.accuracy)}


def _cot_and_cott(outputs: Outputs, state: Any) -> Float[Array, "2"]:
    assigned, scores = _assigned(outputs.logits, state)
    return jnp.stack([assigned.mean(), passes(scores, state["threshold"]).mean()])


TRANSPORT = Representation("transport", _cot_and_cott, fit=_fit, cap=_CAP, entries=("cot", "cott"))
