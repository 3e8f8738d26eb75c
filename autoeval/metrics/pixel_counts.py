"""Counts each label's pixel confusion matrix, in compiled chunks whose counts are summed in 64 bits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped

from autoeval.io.masks.pairs import Numbers, Pair

# True positives, false positives, false negatives and true negatives.
PixelCounts = Int[np.ndarray, "*shape 4"]

# Pixels in a chunk. They are few enough for 32-bit sums, and with only two sizes little is compiled.
_SMALL_STEP, _STEP = 2**16, 2**20


def count_pixels(
    predicted: Shaped[np.ndarray, "*shape"], annotated: Shaped[np.ndarray, "*shape"], labels: int
) -> Int[np.ndarray, "labels 4"]:
    """Returns each label's TP, FP, FN and TN.

    The value 0 is the background, and 1 to `labels` are the labels. Pixels annotated as `labels` + 1 are
    ignored.
    """
    predicted, annotated = predicted.reshape(-1), annotated.reshape(-1)
    step = _SMALL_STEP if len(predicted) < _STEP // 2 else _STEP
    parts = []
    for start in range(0, len(predicted), step):
        pair = [each[start : start + step] for each in (predicted, annotated)]
        if lacking := step - len(pair[0]):
            pair = [np.pad(each, (0, lacking), constant_values=labels + 1) for each in pair]
        parts.append(_areas(labels, *pair))
    hits, predicted_area, true_area = np.array(jax.device_get(parts), np.int64)[..., 1:].sum(axis=0)
    counted = -(-len(predicted) // step) * step - true_area[-1]
    return np.stack(
        [hits, predicted_area - hits, true_area - hits, counted - predicted_area - true_area + hits], axis=1
    )[:-1]


@partial(jax.jit, static_argnums=0)
def _areas(labels: int, predicted: Array, annotated: Array) -> Int[Array, "3 values"]:
    """Counts each value's pixels: in both masks, in the prediction and in the annotation."""
    ignored, values = labels + 1, labels + 2
    pairs = annotated.astype(jnp.int32) * values + jnp.where(annotated == ignored, ignored, predicted)
    matrix = (
        jnp.zeros(values**2, jnp.int32).at[pairs].add(1, mode="promise_in_bounds").reshape(values, values)
    )
    return jnp.stack([matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1)])


def count_pair(pair: Pair, region: Bool[np.ndarray, "h w"] | None = None) -> Int[np.ndarray, "labels 4"]:
    def counted(predicted: Numbers, annotated: Numbers, labels: int) -> Int[np.ndarray, "labels 4"]:
        if region is not None:
            annotated = np.where(region, annotated, np.array(labels + 1, np.min_scalar_type(labels + 1)))
        return count_pixels(predicted, annotated, labels)

    if not isinstance(pair.predicted, dict) and not isinstance(pair.annotated, dict):
        return counted(pair.predicted, pair.annotated, pair.labels)
    counts = np.repeat(counted(*pair.of_label(-1), 1), pair.labels, axis=0)
    present = {
        int(n) for m in (pair.predicted, pair.annotated) for n in (m if isinstance(m, dict) else np.unique(m))
    }
    for number in present - {0, pair.labels + 1}:
        counts[number - 1] = counted(*pair.of_label(number), 1)[0]
    return counts
