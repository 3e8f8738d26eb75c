"""What predicts an accelerator's speed, and a large model's rows. A CPU is made to take the same path."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from autoeval import Recipe
from autoeval.core import devices
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import QueuedRowMaker, RowMaker
from autoeval.models.inspection import GivenModel
from autoeval.models.model import MAIN, Model
from autoeval.models.networks.network import network_model
from autoeval.models.networks.resnet import Layout, ResNet
from autoeval.models.outputs import ClassScores
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.classification import CLASSIFICATION
from experiments.common import PAPER_RECIPE
from experiments.digit_data import INPUT
from experiments.speed import ours
from experiments.speed.inputs import read_sampler
from experiments.speed.timing import Work, seconds

# What JAX gets of an H100.
_MEMORY = 60 * 2**30

_RESNET_50 = Layout((3, 4, 6, 3), bottleneck=True)
_CLEAN_IMAGES = 32


def host_costs(folder: Path, recipe: str, sets: int, set_size: int) -> dict[str, float]:
    """For LeNet-5 and the default scores: the host's time and its waits for each set, and the padding."""
    with _as_an_accelerator():
        maker = _row_maker(
            read_sampler(folder, Recipe.named(recipe, version=1)), ours.read_classifier(folder), set_size
        )
        assert isinstance(maker, QueuedRowMaker)
        generate_table(maker, range(sets))
        spent: list[float] = []
        with (
            mock.patch.multiple(
                QueuedRowMaker,
                _draw=_timed_steps(QueuedRowMaker._draw, spent),
                _run=_timed(QueuedRowMaker._run, spent),
                _finish_all=_timed(QueuedRowMaker._finish_all, spent),
            ),
            mock.patch.object(jax, "device_get", wraps=jax.device_get) as waits,
        ):
            generate_table(maker, range(sets))
        sharing, batches, share = maker.packing
    computed = math.ceil(sets / sharing) * sharing * batches * share
    return {
        "host_milliseconds": 1000 * sum(spent) / sets,
        "waits": waits.call_count / sets,
        "batch": sharing * share,
        "padding": 1 - sets * set_size / computed,
    }


def compilation(folder: Path, megabytes: int) -> dict[str, float]:
    """The time to compile one more model, a function that closes over weights of this size."""
    sampler, rng = read_sampler(folder), np.random.default_rng(0)

    def first_sets(megabytes: int) -> float:
        values = math.prod(INPUT.shape)
        weights = jnp.asarray(rng.standard_normal((values, megabytes * 10**6 // (4 * values)), np.float32))

        def function(images: Float[Array, "n h w c"]) -> Float[Array, "n 10"]:
            return jnp.tanh(images.reshape(len(images), -1) @ weights / 50)[:, :10]

        def run() -> None:
            model = GivenModel(function, batch_size=16).checked_on(sampler.images, INPUT, ClassScores())
            generate_table(_row_maker(sampler, model, 16), range(2))

        return seconds(run)

    with _as_an_accelerator():
        first_sets(2)  # compiles the ops, which all models share
        return {"seconds": first_sets(megabytes)}


def resnet_rows(folder: Path, side: int, sets: int, set_size: int) -> Work:
    sampler = read_sampler(folder, PAPER_RECIPE, side)
    return ours.rows_work(_row_maker(sampler, _resnet(side), set_size), sets, 1)


def resnet_alone(folder: Path, side: int, sets: int, set_size: int) -> Work:
    return ours.model_alone(_resnet(side), read_sampler(folder, side=side).images, sets, set_size)


def _resnet(side: int) -> Model:
    """The weights do not change the work, so they are random."""
    classes = tuple(map(str, range(10)))
    return network_model(ResNet(Preprocessing(side, side, 3), classes, _RESNET_50, nnx.Rngs(0)))


def _row_maker(sampler: Sampler, model: Model, set_size: int) -> RowMaker:
    outputs = model.outputs(sampler.images[:_CLEAN_IMAGES], "the seed images")
    clean = Clean.of_classes(outputs, np.asarray(sampler.source.labels)[:_CLEAN_IMAGES], outputs)
    reducer = fit_reducer(CLASSIFICATION.methods_for({MAIN: model}, {}).representations, clean)
    return row_maker(sampler, {MAIN: model}, CLASSIFICATION.scorer(model), reducer, set_size)


@contextmanager
def _as_an_accelerator() -> Iterator[None]:
    with mock.patch.object(devices, "pretended_memory", devices.accelerator_memory() or _MEMORY):
        yield


def _timed(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    """Counts the calling thread's own time, which leaves out its waits and the device's threads."""

    def timed(*arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - start)
        return result

    return timed


def _timed_steps(generator: Callable[..., Iterator[Any]], spent: list[float]) -> Callable[..., Iterator[Any]]:
    def timed(*arguments: Any) -> Iterator[Any]:
        steps = generator(*arguments)
        while (step := _timed(next, spent)(steps, None)) is not None:
            yield step

    return timed
