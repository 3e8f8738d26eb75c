"""The default estimator's inputs: for each image, numbers that hint at whether its prediction is right.

Most signals are the predicted class's probability under some distribution over the classes. A signal whose
name ends in "top" is that distribution's largest probability.
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean, Representation
from autoeval.methods.confidence import log_odds
from autoeval.methods.paper import unit_features, unit_length
from autoeval.methods.transport import class_factors
from autoeval.models.model import COMPANION, SECOND, VIEWS
from autoeval.models.outputs import Outputs

Probabilities = Float[Array, "n k"]
Signals = dict[str, Float[Array, " n"]]
Cosines = Callable[[Float[Array, "n d"], Probabilities], Float[Array, "n k"]]


_BALANCING_ITERATIONS = 10
_CLUSTERING_ITERATIONS = 3

# Multiplies cosines to class centres before a softmax.
_SHARPNESS = 10.0

# The model's features are clustered in parts of about this many images. Clusters get cleaner with more
# images, so a large target clustered at once would seem easier than a sample set of the same accuracy.
_PART = 192

# A seed image is closer to its class centre because it helped to form it. This is the largest such gain that
# is accepted, in standard deviations of the cosines.
_LARGEST_LEAK = 0.05


class _Group(NamedTuple):
    """Signals that are computed together. They read the main model and perhaps one `other_model`."""

    compute: Callable[[Outputs, Int[Array, " n"], Any], Signals]
    names: tuple[str, ...]
    other_model: str | None = None
    since_version: int = 1


def signals_for(models: Collection[str] = (), version: int = 2) -> Representation:
    """Makes the representation of the signals from the main model and from the other `models`."""
    groups = [
        each for each in _GROUPS if each.since_version <= version and each.other_model in (None, *models)
    ]

    def compute(outputs: Outputs, state: Any) -> Float[Array, "n signals"]:
        predicted = outputs.logits.argmax(axis=1)
        computed = [(each.compute(outputs, predicted, state), each.names) for each in groups]
        return jnp.stack([signals[name] for signals, names in computed for name in names], axis=1)

    return Representation(
        "signals",
        compute,
        fit=_fit,
        cap=10_000,
        version=version,
        requires=[each.other_model for each in groups if each.other_model],
        entries=[name for each in groups for name in each.names],
        by_image=True,
    )


def _fit(clean: Clean) -> Arrays:
    rows, classes = unit_features(clean.seed), len(clean.class_mix)
    return {
        "temperature": np.asarray(clean.temperature),
        "spread": np.asarray(_spread(clean.seed.logits / clean.temperature)),
        "centres": np.asarray(_class_centres(rows, clean.labels, np.reshape(clean.copies, (-1, 1)), classes)),
        "class_prior": clean.class_mix,
    }


@partial(jax.jit, static_argnums=3)
def _class_centres(
    rows: Float[Array, "n d"], labels: Int[Array, " n"], copies: Int[Array, "#n 1"], classes: int
) -> Float[Array, "k d"]:
    """Returns each class's mean feature direction on the seed set.

    The centres are all zero if classes are so small that they would leak the labels of the sample sets.
    """
    sums = jax.ops.segment_sum(rows, labels, classes)
    within, without = (
        jnp.sum(rows * unit_length(each), axis=1) for each in (sums[labels], sums[labels] - copies * rows)
    )
    return unit_length(sums) * (jnp.mean(within - without) < _LARGEST_LEAK * within.std())


def _model_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any) -> Signals:
    logits, prior = outputs.logits / state["temperature"], state["class_prior"]
    # A shift often favours some classes and scales all logits. Standardising over the set undoes both.
    centred = logits - logits.mean(axis=0)
    standardised = jax.nn.softmax(centred * state["spread"] / _spread(centred))
    cosines = unit_features(outputs) @ state["centres"].T
    share = jnp.bincount(predicted, length=len(prior)) / len(predicted)
    return {
        "confidence": jax.nn.softmax(logits).max(axis=1),
        "odds": jnp.arcsinh(log_odds(logits)),
        "balanced": at_classes(_balanced(jax.nn.softmax(logits), prior), predicted),
        "standardised": at_classes(standardised, predicted),
        "standardised top": standardised.max(axis=1),
        "cosine": at_classes(cosines, predicted),
        "nearest centre": at_classes(jax.nn.softmax(_SHARPNESS * cosines), predicted),
        # Below 1 if the class is predicted more often than the prior allows.
        "room": jnp.minimum(prior[predicted] / share[predicted], 1),
    }


def _cluster_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any) -> Signals:
    """Computes signals from clustering the model's features within the set.

    If the classes still form separate clusters, a prediction is probably right even at a low confidence.
    """
    count, prior = len(predicted), state["class_prior"]
    parts = max(1, round(count / _PART))
    # Sort by class and top logit, then deal into parts. Each gets the set's class mix, and copies separate.
    order = jnp.lexsort((outputs.logits.max(axis=1), predicted))
    images = order[jnp.arange(parts * math.ceil(count / parts)) % count].reshape(-1, parts).T

    def of_part(chosen: Int[Array, " part"]) -> Signals:
        opinion = _balanced(jax.nn.softmax(outputs.logits[chosen] / state["temperature"]), prior)
        opinion = _clustered(opinion, outputs.features[chosen], prior, _cosines_to_others)
        return {
            "own clusters": at_classes(opinion, predicted[chosen]),
            "own clusters top": opinion.max(axis=1),
        }

    return {name: values.T.ravel()[order.argsort()] for name, values in jax.lax.map(of_part, images).items()}


def _companion_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any) -> Signals:
    prior = state["class_prior"]
    plain = jax.nn.softmax(outputs.others[COMPANION])
    balanced = _balanced(plain, prior)
    clustered = _clustered(balanced, outputs.others[f"{COMPANION}_features"], prior, _cosines)
    signals: Signals = {}
    for name, opinion in {"companion": plain, "balanced companion": balanced, "clustered": clustered}.items():
        signals |= {name: at_classes(opinion, predicted), f"{name} top": opinion.max(axis=1)}
    signals["companion odds"] = jnp.log(signals["companion"] + 1e-3)
    totals, counts = (jnp.bincount(predicted, w, length=len(prior)) for w in (signals["companion"], None))
    signals["companion on the class"] = totals[predicted] / counts[predicted]
    signals["companion room"] = jnp.minimum(prior / plain.mean(axis=0).clip(1e-6), 1)[plain.argmax(axis=1)]
    return signals


def _second_model_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any) -> Signals:
    return {"second model": at_classes(jax.nn.softmax(outputs.others[SECOND]), predicted)}


def _view_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any) -> Signals:
    probabilities = jax.nn.softmax(outputs.others[VIEWS] / state["temperature"])
    return {"views": at_classes(probabilities.mean(axis=1), predicted)}


def _clustered(
    opinion: Probabilities, features: Float[Array, "n d"], prior: Float[Array, " k"], cosines: Cosines
) -> Probabilities:
    """Refines class probabilities by soft k-means on the set's features, balanced to the prior.

    Each domain renders a class in its own way, so the set's centres fit better than the seed set's.
    """
    rows = unit_length(features)
    rows = unit_length(rows - rows.mean(axis=0))

    def improve(index: Array, current: Probabilities) -> Probabilities:
        return _balanced(jax.nn.softmax(_SHARPNESS * cosines(rows, current)), prior)

    return jax.lax.fori_loop(0, _CLUSTERING_ITERATIONS, improve, opinion)


def _cosines(rows: Float[Array, "n d"], shares: Probabilities) -> Float[Array, "n k"]:
    return rows @ unit_length(shares.T @ rows).T


def _cosines_to_others(rows: Float[Array, "n d"], shares: Probabilities) -> Float[Array, "n k"]:
    """Returns each image's cosines to class centres that are computed without it.

    Otherwise an image would be close to the centre of any small class that contains it.
    """
    products = (rows @ rows.T) @ shares
    squares = jnp.sum(shares * products, axis=0) - shares * (2 * products - shares)
    return (products - shares) / jnp.sqrt(jnp.maximum(squares, 1e-2))


def _balanced(probabilities: Probabilities, prior: Float[Array, " k"]) -> Probabilities:
    """Reweights the probabilities so that the set's class mix comes close to the prior."""
    floored = probabilities + 1e-6
    weighted = floored * class_factors(floored, prior, _BALANCING_ITERATIONS)
    return weighted / weighted.sum(axis=1, keepdims=True)


def _spread(logits: Any) -> Float[Array, ""]:
    return jnp.sqrt(jnp.mean(jnp.var(logits, axis=1)) + 1e-12)


def at_classes(values: Float[Array, "n k"], classes: Int[Array, " n"]) -> Float[Array, " n"]:
    return jnp.take_along_axis(values, classes[:, None], axis=1)[:, 0]


# Stored evaluators and meta-sets hold the signals in this order.
_GROUPS = (
    _Group(
        _model_signals,
        (
            "confidence",
            "odds",
            "balanced",
            "standardised",
            "standardised top",
            "cosine",
            "nearest centre",
            "room",
        ),
    ),
    _Group(_cluster_signals, ("own clusters", "own clusters top"), since_version=2),
    _Group(
        _companion_signals,
        (
            *("companion", "companion top", "balanced companion", "balanced companion top"),
            *("clustered", "clustered top", "companion odds", "companion on the class", "companion room"),
        ),
        COMPANION,
    ),
    _Group(_second_model_signals, ("second model",), SECOND),
    _Group(_view_signals, ("views",), VIEWS),
)

# The signals that need only the main model.
SIGNALS = signals_for()
