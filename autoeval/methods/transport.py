"""Confidence optimal transport (COT), and its thresholded form (COTT).

Optimal transport assigns images to classes so that the class mix follows a prior. COT is the mean probability
of the assigned classes. COTT is the share of images on which that probability passes a threshold, which is
set so that the share equals the accuracy on the seed set.
"""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from autoeval.core.arrays import namespace, repeated, softmax
from autoeval.core.storage import Arrays
from autoeval.data.sampling import sample_order
from autoeval.metaset.representation import Clean, numpy_representation, passes, threshold_for
from autoeval.models.outputs import Outputs

_CAP = 10_000

# Sinkhorn's entropic regularisation is lowered in stages, until the plan is nearly exact.
_SMOOTHINGS = np.geomspace(0.3, 0.0005, 12, dtype=np.float32)
_ITERATIONS = 25


def transport_plan(probabilities: Float[Array, "n k"], prior: Float[Array, " k"]) -> Float[Array, "n k"]:
    """Softly assigns images to classes, to maximise total probability while the class mix equals `prior`."""
    xp = namespace(probabilities, prior)
    smoothings = xp.asarray(_SMOOTHINGS)

    def shares(prices: Float[Array, " k"], smoothing: Array) -> Float[Array, "n k"]:
        return softmax(xp.where(prior > 0, (probabilities + prices) / smoothing, -np.inf))

    def stage(reached: tuple[Any, Float[Array, " k"]]) -> tuple[Any, Float[Array, " k"]]:
        done, prices = reached
        factors = class_factors(shares(prices, smoothings[done]), prior, _ITERATIONS)
        return done + 1, prices + smoothings[done] * xp.log(factors)

    _, prices = repeated(len(_SMOOTHINGS), stage, (0, xp.zeros_like(prior)), xp)
    return shares(prices, smoothings[-1])


def class_factors(
    probabilities: Float[Array, "n k"], prior: Float[Array, " k"], iterations: int
) -> Float[Array, " k"]:
    """Finds, by Sinkhorn iterations, class weights that bring the reweighted class mix close to `prior`."""

    xp = namespace(probabilities, prior)

    def improve(factors: Float[Array, " k"]) -> Float[Array, " k"]:
        totals = (1 / (probabilities @ factors)) @ probabilities / len(probabilities)
        return xp.clip(prior / xp.maximum(totals, 1e-30), 1e-12, 1e12)

    return repeated(iterations, improve, xp.ones_like(prior), xp)


def _assigned(logits: Float[Array, "n k"], state: Any) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Returns each image's expected probability of its assigned class, and the log-odds of that."""
    xp, probabilities = namespace(logits), softmax(logits / state["temperature"])
    plan = transport_plan(probabilities, state["class_prior"])
    assigned = xp.sum(plan * probabilities, axis=1)
    return assigned, xp.log(assigned + 1e-7) - xp.log(xp.sum(plan * (1 - probabilities), axis=1) + 1e-7)


def _fit(clean: Clean) -> Arrays:
    state = {"temperature": np.asarray(clean.temperature), "class_prior": clean.class_mix}
    _, scores = _assigned(clean.seed.logits[sample_order(len(clean.labels))[:_CAP]], state)
    return {**state, "threshold": threshold_for(np.asarray(scores), clean.accuracy)}


def _cot_and_cott(outputs: Outputs, state: Any) -> Float[Array, "2"]:
    assigned, scores = _assigned(outputs.logits, state)
    return namespace(assigned).stack([assigned.mean(), passes(scores, state["threshold"]).mean()])


TRANSPORT = numpy_representation("transport", _cot_and_cott, fit=_fit, cap=_CAP, entries=("cot", "cott"))
