"""Work whose time and memory are measured at several sizes."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import autoeval
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.summarise import RealRows
from autoeval.methods.builtin import REPRESENTATIONS
from autoeval.models.model import MAIN
from experiments.common import PAPER_RECIPE
from experiments.speed import ours
from experiments.speed.inputs import read_sampler
from experiments.speed.timing import Work


def rows(folder: Path, sets: int, set_size: int) -> Work:
    return replace(ours.rows(folder, sets, set_size, 2, recipe=PAPER_RECIPE), repeats=1)


def target(folder: Path, count: int) -> Work:
    sampler, classifier = read_sampler(folder), ours.read_classifier(folder)
    row_of = RealRows(
        {MAIN: classifier}, fit_reducer(REPRESENTATIONS, ours.clean_outputs(classifier, sampler))
    )
    images = np.resize(sampler.images, (count, *sampler.images.shape[1:]))
    return Work(count, partial(row_of, images, "the target"), partial(row_of, images, "the target"))


def wide_features(folder: Path, sets: int, set_size: int, width: int) -> Work:
    """The whole of `fit`, storing included, for LeNet-5 with a random layer of `width` features on top."""
    lenet, source = ours.read_classifier(folder).original, read_sampler(folder).source
    layer = np.random.default_rng(0).standard_normal((84, width), np.float32)

    def model(images: Float[Array, "n h w c"]) -> tuple[Array, Array]:
        logits, features = lenet(images)
        return logits, jnp.maximum(features @ layer, 0)

    def fit() -> None:
        with tempfile.TemporaryDirectory() as store:
            autoeval.fit(
                model,
                source.images,
                source.labels,
                sets=sets,
                set_size=set_size,
                companion=False,
                metaset=store,
            )

    return Work(sets * set_size, fit, lambda: None, repeats=1)
