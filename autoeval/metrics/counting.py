"""Counts a model's right and wrong predictions against labels."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.data.images import Images, Indices
from autoeval.io.readers import open_images
from autoeval.io.sources import ImageSource
from autoeval.metrics.base import Counts, Scorer
from autoeval.metrics.builtin import recall
from autoeval.models.model import Model
from autoeval.models.outputs import Outputs, is_finite, require_finite

_IMAGES_IN_A_BLOCK = 4096


def count_matches(
    predicted: Bool[Array, "*shape"], labelled: Bool[Array, "*shape"]
) -> Bool[Array, "*shape 3"]:
    """Marks each element as a true positive, a false positive or a false negative, along a new last axis."""
    return jnp.stack([predicted & labelled, predicted & ~labelled, ~predicted & labelled], axis=-1)


def count_classes(outputs: Outputs, labels: Int[Array, " b"]) -> Float[Array, "b k 3"]:
    classes = jnp.arange(outputs.logits.shape[1])
    predicted = outputs.logits.argmax(axis=1)
    return count_matches(predicted[:, None] == classes, labels[:, None] == classes).astype(jnp.float32)


def is_right(counts: Float[Array, "b k 3"]) -> Bool[Array, " b"]:
    return counts[..., 0].any(axis=1)


def count_mask_pixels(
    scored: Sequence[int], outputs: Outputs, masks: Int[Array, "b h w"]
) -> Float[Array, "b labels 3"]:
    """Returns the counts of each `scored` class, as shares of the image's pixels.

    Pixels whose mask value is beyond the last class are ignored.
    """
    assert outputs.pixels is not None
    classes = jnp.array(scored)[:, None, None]
    predicted = jnp.where(masks < outputs.pixels.shape[3], outputs.pixels.argmax(axis=3), -1)
    matches = count_matches(predicted[:, None] == classes, masks[:, None] == classes)
    return matches.sum(axis=(2, 3), dtype=jnp.int32).astype(jnp.float32) / masks[0].size


def summed_counts(scorer: Scorer, outputs: Outputs, labels: np.ndarray) -> Counts:
    """Counts a whole set in blocks, since each image's counts are larger than its logits."""
    count, total = jax.jit(scorer.count), np.zeros(())
    for start in range(0, len(labels), _IMAGES_IN_A_BLOCK):
        block = jax.tree.map(itemgetter(slice(start, start + _IMAGES_IN_A_BLOCK)), (outputs, labels))
        total = total + np.asarray(count(*block)).sum(axis=0, dtype=np.float64)
    return total


def recall_by_class(scorer: Scorer, outputs: Outputs, labels: np.ndarray) -> list[float]:
    """A class that the labels lack has a recall of 0."""
    return np.nan_to_num(recall(summed_counts(scorer, outputs, labels))).tolist()


class LabelledImages(NamedTuple):
    """The images of `source` at `indices`. `labels_of` gives the labels of some of them."""

    source: ImageSource
    indices: Indices
    labels_of: Callable[[Indices], np.ndarray]


def labelled_arrays(images: Images, labels: np.ndarray) -> LabelledImages:
    return LabelledImages(open_images(images), np.arange(len(images)), labels.__getitem__)


def run_on_labelled(
    model: Model, images: LabelledImages, what: str
) -> Iterator[tuple[Indices, Outputs, np.ndarray]]:
    """Yields, for each batch, the indices of the readable images, their outputs and their labels."""
    failed: list[str] = []
    for read, batch in model.batches(images.source, images.indices):
        outputs = jax.tree.map(itemgetter(slice(len(read))), model.run(batch))
        failed += map(images.source.name, read[~is_finite(outputs)].tolist())
        if not failed:
            yield read, outputs, images.labels_of(read)
    require_finite(len(failed), what, failed)


def counts_by_batch(model: Model, scorer: Scorer, images: LabelledImages) -> Iterator[Counts]:
    count = jax.jit(scorer.count)
    for _, outputs, labels in run_on_labelled(model, images, "the images"):
        yield np.asarray(count(outputs, labels), np.float64)


def measure(model: Model, scorer: Scorer, images: LabelledImages) -> Float[np.ndarray, "*classes"]:
    """Runs the model on labelled images, and returns the true value of the scorer's metric."""
    return scorer.metric.of_counts(
        np.sum([each.sum(axis=0) for each in counts_by_batch(model, scorer, images)], axis=0)
    )
