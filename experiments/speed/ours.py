"""Our side of each comparison."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

import autoeval
from autoeval import Recipe
from autoeval.core.devices import tuned_jit
from autoeval.data.images import Images, to_float
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.reducer import Reduced, fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import RowMaker
from autoeval.methods.paper import PAPER_REPRESENTATIONS, feature_statistics
from autoeval.models.model import MAIN, Model, batch_size_for
from autoeval.models.networks.network import network_model
from autoeval.models.outputs import Outputs
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.classification import CLASSIFICATION
from experiments.digit_data import INPUT
from experiments.speed.inputs import PAPER, read_sampler
from experiments.speed.peers.with_scipy import distance_work
from experiments.speed.timing import Work


def images(folder: Path, side: int, sets: int, set_size: int, compared: int, recipe: Recipe = PAPER) -> Work:
    """Whole sets as uint8, which is what the peers give."""
    source, size = read_sampler(folder, recipe, side).source, min(batch_size_for(side, side), set_size)

    def draw_set(source: Source, number: Int[Array, ""]) -> UInt8[Array, "batches b h w c"]:
        plan = plan_set(recipe, source, number)
        positions = jnp.arange(math.ceil(set_size / size) * size, dtype=jnp.int32).reshape(-1, size)
        return jax.lax.map(
            lambda p: (255 * draw_batch(recipe, source, plan, p).images + 0.5).astype(jnp.uint8), positions
        )

    program = cache(lambda: tuned_jit(draw_set).lower(source, np.int32(0)).compile())

    def first_sets() -> np.ndarray:
        return np.stack([np.concatenate(program()(source, np.int32(n)))[:set_size] for n in range(compared)])

    return Work(
        sets * set_size, lambda: in_threads(partial(program(), source), range(sets)), first_sets, program
    )


def rows(
    folder: Path, sets: int, set_size: int, compared: int, bfloat16: bool = False, recipe: Recipe = PAPER
) -> Work:
    sampler, classifier = read_sampler(folder, recipe), replace(read_classifier(folder), bfloat16=bfloat16)
    reducer = fit_reducer(PAPER_REPRESENTATIONS, clean_outputs(classifier, sampler))
    return rows_work(
        row_maker(sampler, {MAIN: classifier}, CLASSIFICATION.scorer(classifier), reducer, set_size),
        sets,
        compared,
    )


def rows_work(make_rows: RowMaker, sets: int, compared: int) -> Work:
    def first_rows() -> np.ndarray:
        table = generate_table(make_rows, range(compared))
        return np.column_stack([table.accuracy, *([table.columns["fd"]] if "fd" in table.columns else [])])

    run = partial(generate_table, make_rows, range(sets))
    return Work(sets * make_rows.set_size, run, first_rows, make_rows.prepare)


def classifier_alone(folder: Path, sets: int, set_size: int, tuned: bool = True) -> Work:
    return model_alone(read_classifier(folder), read_sampler(folder).images, sets, set_size, tuned)


def model_alone(classifier: Model, images: Images, sets: int, set_size: int, tuned: bool = True) -> Work:
    """On images that are ready, in the same batches and threads."""
    jit: Any = tuned_jit if tuned else jax.jit
    shape = (math.ceil(set_size / classifier.batch_size), classifier.batch_size, *images.shape[1:])
    batches = jnp.asarray(np.resize(to_float(images), shape))

    def forward(weights: Any, batches: Float[Array, "batches b h w c"]) -> Outputs:
        return jax.lax.map(partial(classifier.forward, weights), batches)

    program = cache(lambda: jit(forward).lower(classifier.params, batches).compile())

    def run(count: int) -> None:
        in_threads(lambda _: program()(classifier.params, batches), range(count))

    return Work(sets * shape[0] * shape[1], partial(run, sets), partial(run, 2), program)


def distance(images: int, width: int) -> Work:
    """As for a row of the table: moments on the device, and eigenvalues on the host."""

    def against(training: np.ndarray) -> Callable[[np.ndarray], float]:
        outputs = Outputs(jnp.zeros((images, 2)), jnp.asarray(training))
        fd, *_ = feature_statistics(attrgetter("features"))
        reducer = fit_reducer([fd], Clean.of_classes(outputs, np.zeros(images, int), outputs))

        @tuned_jit
        def reduced(features: Float[Array, "n d"]) -> Reduced:
            batch = replace(outputs, features=features)
            return reducer.close(reducer.add(reducer.start(batch, images), batch, jnp.arange(images), images))

        return lambda features: reducer.finish(jax.device_get(reduced(features)), images, "")["fd"].item()

    return distance_work(against, images, width)


def distance_from_scratch(images: int, width: int) -> Work:
    return distance_work(lambda training: partial(autoeval.frechet_distance, training), images, width)


def read_classifier(folder: Path) -> Model:
    return network_model(autoeval.load_model(folder / "model"), INPUT)


def clean_outputs(classifier: Model, sampler: Sampler) -> Clean:
    outputs = classifier.outputs(sampler.images, "the seed images")
    return Clean.of_classes(outputs, np.asarray(sampler.source.labels), outputs)


def in_threads(program: Callable[[Any], Any], numbers: Iterable[int]) -> None:
    def finish(number: int) -> None:
        jax.block_until_ready(program(np.int32(number)))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(finish, numbers))
