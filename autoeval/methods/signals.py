"""The default estimator's inputs: for each image, numbers that hint at whether its prediction is right.

Most signals are the predicted class's probability under some distribution over the classes. A signal whose
name ends in "top" is that distribution's largest probability.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.arrays import at_classes, class_sums, mapped, namespace, repeated, softmax, unit_length
from autoeval.core.storage import Arrays
from autoeval.metaset.representation import Clean, Representation, numpy_representation
from autoeval.methods.confidence import log_odds
from autoeval.methods.paper import unit_features
from autoeval.methods.transport import class_factors
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs

Probabilities = Float[Array, "n k"]
Signals = dict[str, Float[Array, " n"]]
Cosines = Callable[[Float[Array, "n d"], Probabilities], Float[Array, "n k"]]


SIGNALS = "signals"
# The most images of a set that are judged one by one.
MOST_JUDGED = 10_000


class SignalGroup(NamedTuple):
    """Signals that are computed together, from the outputs, the predictions, the state and the tuning."""

    compute: Callable[[Outputs, Int[Array, " n"], Any, Tuning], Signals]
    names: tuple[str, ...]


def signals_for(others: Mapping[str, SignalGroup], tuning: Tuning) -> Representation:
    """Makes the representation of the main model's signals, followed by those of the `others`, by model."""
    groups = [_OF_THE_MODEL, *[_OF_ITS_CLUSTERS] * bool(tuning.cluster_part), *others.values()]

    def compute(outputs: Outputs, state: Any) -> Float[Array, "n signals"]:
        predicted = outputs.logits.argmax(axis=1)
        computed = [(group.compute(outputs, predicted, state, tuning), group.names) for group in groups]
        return namespace(predicted).stack(
            [signals[name] for signals, names in computed for name in names], axis=1
        )

    return numpy_representation(
        SIGNALS,
        compute,
        fit=partial(_fit, tuning),
        cap=MOST_JUDGED,
        version=2,
        requires=list(others),
        entries=[name for group in groups for name in group.names],
        by_image=True,
    )


def _fit(tuning: Tuning, clean: Clean) -> Arrays:
    rows, classes = unit_features(clean.seed), len(clean.class_mix)
    copies = np.reshape(clean.copies, (-1, 1)).astype(np.float32)
    return {
        "temperature": np.asarray(clean.temperature),
        "spread": np.asarray(_spread(clean.seed.logits / clean.temperature)),
        "centres": np.asarray(_class_centres(rows, clean.labels, copies, classes, tuning.largest_leak)),
        "class_prior": clean.class_mix,
    }


def _class_centres(
    rows: Float[Array, "n d"],
    labels: Int[np.ndarray, " n"],
    copies: Float[np.ndarray, "#n 1"],
    classes: int,
    largest_leak: float,
) -> Float[Array, "k d"]:
    """Returns each class's mean feature direction on the seed set.

    The centres are all zero if classes are so small that they would leak the labels of the sample sets.
    """
    sums = class_sums(rows, labels, classes)
    within, without = (
        (rows * unit_length(each)).sum(axis=1) for each in (sums[labels], sums[labels] - copies * rows)
    )
    return unit_length(sums) * ((within - without).mean() < largest_leak * within.std())


def _model_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any, tuning: Tuning) -> Signals:
    xp, logits, prior = namespace(outputs), outputs.logits / state["temperature"], state["class_prior"]
    # A shift often favours some classes and scales all logits. Standardising over the set undoes both.
    centred = logits - logits.mean(axis=0)
    standardised = softmax(centred * state["spread"] / _spread(centred))
    cosines = unit_features(outputs) @ state["centres"].T
    share = class_sums(xp.ones(len(predicted), np.float32), predicted, len(prior)) / len(predicted)
    return {
        "confidence": softmax(logits).max(axis=1),
        "odds": xp.arcsinh(log_odds(logits)),
        "balanced": at_classes(sinkhorn_normalise(softmax(logits), prior, tuning), predicted),
        "standardised": at_classes(standardised, predicted),
        "standardised top": standardised.max(axis=1),
        "cosine": at_classes(cosines, predicted),
        "nearest centre": at_classes(softmax(tuning.centroid_sharpness * cosines), predicted),
        # min(1, prior / predicted frequency) of the predicted class.
        "room": xp.minimum(prior[predicted] / share[predicted], 1),
    }


def _cluster_signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any, tuning: Tuning) -> Signals:
    """Computes signals from clustering the model's features within the set.

    If the classes still form separate clusters, a prediction is probably right even at a low confidence.
    """
    xp, count, prior = namespace(outputs), len(predicted), state["class_prior"]
    parts = max(1, round(count / tuning.cluster_part))
    # Sort by class and top logit, then deal into parts. Each gets the set's class mix, and copies separate.
    order = xp.lexsort((outputs.logits.max(axis=1), predicted))
    images = order[xp.arange(parts * math.ceil(count / parts)) % count].reshape(-1, parts).T

    def of_part(chosen: Int[Array, " part"]) -> Signals:
        opinion = sinkhorn_normalise(softmax(outputs.logits[chosen] / state["temperature"]), prior, tuning)
        opinion = soft_k_means(opinion, outputs.features[chosen], prior, tuning, _cosines_to_others)
        return {
            "own clusters": at_classes(opinion, predicted[chosen]),
            "own clusters top": opinion.max(axis=1),
        }

    return {name: values.T.ravel()[order.argsort()] for name, values in mapped(of_part, images).items()}


def soft_k_means(
    opinion: Probabilities,
    features: Float[Array, "n d"],
    prior: Float[Array, " k"],
    tuning: Tuning,
    cosines: Cosines,
) -> Probabilities:
    """Refines class probabilities by soft k-means on the set's features, balanced to the prior.

    Each domain renders a class in its own way, so the set's centres fit better than the seed set's.
    """
    rows = unit_length(features)
    rows = unit_length(rows - rows.mean(axis=0))

    def improve(current: Probabilities) -> Probabilities:
        return sinkhorn_normalise(softmax(tuning.centroid_sharpness * cosines(rows, current)), prior, tuning)

    return repeated(tuning.k_means_iterations, improve, opinion, namespace(opinion))


def cosines_to_centroids(rows: Float[Array, "n d"], shares: Probabilities) -> Float[Array, "n k"]:
    return rows @ unit_length(shares.T @ rows).T


def _cosines_to_others(rows: Float[Array, "n d"], shares: Probabilities) -> Float[Array, "n k"]:
    """Returns each image's cosines to class centres that are computed without it.

    Otherwise an image would be close to the centre of any small class that contains it.
    """
    products = (rows @ rows.T) @ shares
    squares = (shares * products).sum(axis=0) - shares * (2 * products - shares)
    return (products - shares) / squares.clip(1e-2) ** 0.5


def sinkhorn_normalise(
    probabilities: Probabilities, prior: Float[Array, " k"], tuning: Tuning
) -> Probabilities:
    """Reweights the probabilities so that the set's class mix comes close to the prior."""
    floored = probabilities + 1e-6
    weighted = floored * class_factors(floored, prior, tuning.sinkhorn_iterations)
    return weighted / weighted.sum(axis=1, keepdims=True)


def _spread(logits: Any) -> Float[Array, ""]:
    return (logits.var(axis=1).mean() + 1e-12) ** 0.5


# Stored evaluators and meta-sets hold the signals in this order.
_OF_THE_MODEL = SignalGroup(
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
)
_OF_ITS_CLUSTERS = SignalGroup(_cluster_signals, ("own clusters", "own clusters top"))
